/* One socket to a daemon: a request is sent again until its reply comes or the time is up. Private to the client. */
#ifndef SOMSTREAM_LINK_H
#define SOMSTREAM_LINK_H

#include <msgpack.h>
#include <zmq.h>

#include "somstream.h"

typedef struct {
    void *context, *socket;
    int timeout_ms;
    uint64_t attempt; /* Travels in the envelope, so that a late reply is never taken for the current one. */
    zmq_msg_t frame;  /* The reply's strings point into it. */
    msgpack_unpacked reply;
    bool in_doubt; /* Whether an attempt of the last call may have been applied without our hearing of it. */
    somstream_fault fault;
} somstream_link;

/* Close the link even if this fails. */
int somstream_link_open(somstream_link *link, const char *endpoint, const char *keys, int timeout_ms);
void somstream_link_close(somstream_link *link);

/* On success, the reply is in `link->reply.data` until the next call. */
int somstream_link_call(somstream_link *link, const msgpack_sbuffer *body);

/* Notes a fault, and returns -1. */
int somstream_link_fail(somstream_link *link, const char *code, const char *format, ...);

/* A map's value under `name`, or nil. */
msgpack_object somstream_field(msgpack_object map, const char *name);

/* Copies as much of a string as fits. Any other value gives "". */
void somstream_copy_text(char *target, size_t size, msgpack_object text);

#endif

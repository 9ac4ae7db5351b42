/* The connection to a daemon: a request is sent again until its reply comes or the time is up, and a socket that was
 * cut, refused or silent is replaced. Private to the client. */
#ifndef SOMSTREAM_LINK_H
#define SOMSTREAM_LINK_H

#include <msgpack.h>
#include <zmq.h>

#include "somstream.h"

enum { SOMSTREAM_KEY_LENGTH = 40 };

/* A socket, and the reports of what happens to its connection. Both are NULL while it is closed. */
typedef struct {
    void *socket, *monitor;
    bool has_connected;
} somstream_channel;

/* The way to one endpoint. */
typedef struct {
    const char *endpoint;
    somstream_channel channel;
    somstream_channel rival; /* Tries a name's IPv6 address until one of the two gets through. */
    int64_t opened_at;
} somstream_line;

typedef struct somstream_route somstream_route;

typedef struct {
    void *context;
    char *endpoints; /* The lines' endpoints point into it. */
    char server_key[SOMSTREAM_KEY_LENGTH + 1], public_key[SOMSTREAM_KEY_LENGTH + 1],
        secret_key[SOMSTREAM_KEY_LENGTH + 1]; /* Empty without CURVE. */
    somstream_line line;    /* Where requests go. */
    somstream_route *route; /* NULL with one endpoint. */
    unsigned channels_opened;
    int timeout_ms;
    uint64_t attempt; /* Travels in the envelope, so that a late reply is never taken for the current one. */
    zmq_msg_t frame;  /* The reply's strings point into it. */
    msgpack_unpacked reply;
    bool in_doubt; /* Whether an attempt of the last call may have been applied without our hearing of it. */
    int sends;     /* How many attempts of the last call went out. */
    somstream_fault fault;
} somstream_link;

/* Close the link even if this fails. */
int somstream_link_open(somstream_link *link, const char *endpoint, const char *keys, int timeout_ms);
void somstream_link_close(somstream_link *link);

/* On success, the reply is in `link->reply.data` until the next call. */
int somstream_link_call(somstream_link *link, const msgpack_sbuffer *body);

/* For a request that is not worth a long wait. It leaves the last fault as it was. */
void somstream_link_call_briefly(somstream_link *link, const msgpack_sbuffer *body);

/* Keeps a socket open. Returns -1 with a fault, 1 if what was sent on it is lost, and otherwise 0. */
int somstream_line_tend(somstream_link *link, somstream_line *line);
void somstream_line_hang_up(somstream_line *line);

/* Reads `link->frame` into `link->reply`, and says whether it could. */
bool somstream_link_unpack(somstream_link *link);

/* Milliseconds on a clock that goes on while the machine sleeps, and that setting the date does not move. */
int64_t somstream_now_ms(void);

/* Notes a fault, and returns -1. */
int somstream_link_fail(somstream_link *link, const char *code, const char *format, ...);

/* A map's value under `name`, or nil. */
msgpack_object somstream_field(msgpack_object map, const char *name);

bool somstream_is_true(msgpack_object value);

/* Copies as much of a string as fits. Any other value gives "". */
void somstream_copy_text(char *target, size_t size, msgpack_object text);

#endif

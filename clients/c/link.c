#define _POSIX_C_SOURCE 200809L

#include "link.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

enum { PAUSE_MS = 50, KEY_LENGTH = 40 };

static int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int somstream_link_fail(somstream_link *link, const char *code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    snprintf(link->fault.code, sizeof link->fault.code, "%s", code);
    vsnprintf(link->fault.message, sizeof link->fault.message, format, arguments);
    va_end(arguments);
    return -1;
}

msgpack_object somstream_field(msgpack_object map, const char *name) {
    for (uint32_t i = 0; map.type == MSGPACK_OBJECT_MAP && i < map.via.map.size; i++) {
        msgpack_object key = map.via.map.ptr[i].key;
        if (key.type == MSGPACK_OBJECT_STR && key.via.str.size == strlen(name) &&
            !memcmp(key.via.str.ptr, name, key.via.str.size))
            return map.via.map.ptr[i].val;
    }
    return (msgpack_object){.type = MSGPACK_OBJECT_NIL};
}

void somstream_copy_text(char *target, size_t size, msgpack_object text) {
    bool is_text = text.type == MSGPACK_OBJECT_STR;
    snprintf(target, size, "%.*s", is_text ? (int)text.via.str.size : 0, is_text ? text.via.str.ptr : "");
}

static bool is_true(msgpack_object value) { return value.type == MSGPACK_OBJECT_BOOLEAN && value.via.boolean; }

/* Sets a socket option from the line `name = "KEY"` of a ZeroMQ certificate. */
static int load_key(somstream_link *link, int option, const char *folder, const char *file, const char *name) {
    char path[4096], line[256], found[16], key[KEY_LENGTH + 1];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    FILE *certificate = fopen(path, "r");
    if (!certificate) return somstream_link_fail(link, "bad_request", "%s: %s", path, strerror(errno));
    bool has_key = false;
    while (!has_key && fgets(line, sizeof line, certificate))
        has_key = sscanf(line, " %15s = \"%40[^\"]", found, key) == 2 && !strcmp(found, name);
    fclose(certificate);
    if (!has_key || strlen(key) != KEY_LENGTH || zmq_setsockopt(link->socket, option, key, sizeof key))
        return somstream_link_fail(link, "bad_request", "%s has no usable %s", path, name);
    return 0;
}

static void set_option(somstream_link *link, int option, int value) {
    zmq_setsockopt(link->socket, option, &value, sizeof value);
}

int somstream_link_open(somstream_link *link, const char *endpoint, const char *keys, int timeout_ms) {
    *link = (somstream_link){.timeout_ms = timeout_ms, .context = zmq_ctx_new()};
    zmq_msg_init(&link->frame);
    msgpack_unpacked_init(&link->reply);
    if (!link->context || !(link->socket = zmq_socket(link->context, ZMQ_DEALER)))
        return somstream_link_fail(link, "unavailable", "cannot make a socket: %s", zmq_strerror(zmq_errno()));
    set_option(link, ZMQ_LINGER, 0);
    /* Otherwise a request would wait in the socket and arrive after its timeout. */
    set_option(link, ZMQ_IMMEDIATE, 1);
    set_option(link, ZMQ_SNDTIMEO, PAUSE_MS);
    set_option(link, ZMQ_RCVTIMEO, PAUSE_MS);
    set_option(link, ZMQ_IPV6, strchr(endpoint, '[') != NULL);
    if (keys && (load_key(link, ZMQ_CURVE_SERVERKEY, keys, "server.key", "public-key") ||
                 load_key(link, ZMQ_CURVE_PUBLICKEY, keys, "client.key_secret", "public-key") ||
                 load_key(link, ZMQ_CURVE_SECRETKEY, keys, "client.key_secret", "secret-key")))
        return -1;
    if (zmq_connect(link->socket, endpoint))
        return somstream_link_fail(link, "bad_request", "cannot connect to %s: %s", endpoint,
                                   zmq_strerror(zmq_errno()));
    return 0;
}

void somstream_link_close(somstream_link *link) {
    msgpack_unpacked_destroy(&link->reply);
    zmq_msg_close(&link->frame);
    if (link->socket) zmq_close(link->socket);
    while (link->context && zmq_ctx_term(link->context) && zmq_errno() == EINTR) continue;
}

/* Whether a daemon was connected to take it. */
static bool send_attempt(somstream_link *link, const msgpack_sbuffer *body) {
    link->attempt++;
    if (zmq_send(link->socket, &link->attempt, sizeof link->attempt, ZMQ_SNDMORE) < 0) return false;
    /* A message that has begun must be ended, whatever signal arrives. */
    while (zmq_send(link->socket, body->data, body->size, 0) < 0 && zmq_errno() == EINTR) continue;
    return true;
}

/* Whether the current attempt's reply came in time. */
static bool await_reply(somstream_link *link, int64_t until) {
    bool is_first = true, is_ours = false;
    while (!is_first || now_ms() < until) {
        if (zmq_msg_recv(&link->frame, link->socket, 0) < 0) {
            is_first |= zmq_errno() != EINTR;
            continue;
        }
        const char *data = zmq_msg_data(&link->frame);
        size_t size = zmq_msg_size(&link->frame);
        if (is_first) is_ours = size == sizeof link->attempt && !memcmp(data, &link->attempt, size);
        is_first = !zmq_msg_more(&link->frame);
        if (is_first && is_ours && msgpack_unpack_next(&link->reply, data, size, NULL) == MSGPACK_UNPACK_SUCCESS)
            return true;
    }
    return false;
}

int somstream_link_call(somstream_link *link, const msgpack_sbuffer *body) {
    int64_t deadline = now_ms() + link->timeout_ms, patience = link->timeout_ms / 8 + 1;
    link->in_doubt = false;
    somstream_link_fail(link, "unavailable", "no answer within %d ms; check the daemon, and the keys if it has any",
                        link->timeout_ms);
    while (now_ms() < deadline) {
        if (!send_attempt(link, body)) continue;
        int64_t until = now_ms() + patience;
        if (!await_reply(link, until < deadline ? until : deadline)) {
            link->in_doubt = true;
            patience *= 2;
            continue;
        }
        if (is_true(somstream_field(link->reply.data, "ok"))) return 0;
        msgpack_object error = somstream_field(link->reply.data, "error");
        somstream_fault *fault = &link->fault;
        somstream_copy_text(fault->code, sizeof fault->code, somstream_field(error, "code"));
        somstream_copy_text(fault->message, sizeof fault->message, somstream_field(error, "message"));
        if (!strcmp(fault->code, "outcome_unknown"))
            link->in_doubt = true;
        else if (strcmp(fault->code, "busy") && !is_true(somstream_field(error, "starting")))
            break;
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_MS * 1000000L}, NULL);
    }
    return -1;
}

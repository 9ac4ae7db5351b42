#define _POSIX_C_SOURCE 200809L

#include "link.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "route.h"

enum { PAUSE_MS = 50, SEARCH_TICK_MS = 5, BRIEF_MS = 1000, IPV4_HEAD_START_MS = 100 };
enum { KEY_LENGTH = SOMSTREAM_KEY_LENGTH };

enum {
    REFUSED = ZMQ_EVENT_HANDSHAKE_FAILED_AUTH | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL,
    WATCHED = REFUSED | ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED,
};

int64_t somstream_now_ms(void) {
    struct timespec now;
#ifdef CLOCK_BOOTTIME /* Linux's CLOCK_MONOTONIC stops during sleep. */
    clock_gettime(CLOCK_BOOTTIME, &now);
#else
    clock_gettime(CLOCK_MONOTONIC, &now);
#endif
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

bool somstream_is_true(msgpack_object value) { return value.type == MSGPACK_OBJECT_BOOLEAN && value.via.boolean; }

/* Reads the line `name = "KEY"` of a ZeroMQ certificate. */
static int load_key(somstream_link *link, char *key, const char *folder, const char *file, const char *name) {
    char path[4096], line[256], found[16];
    snprintf(path, sizeof path, "%s/%s", folder, file);
    FILE *certificate = fopen(path, "r");
    if (!certificate) return somstream_link_fail(link, "bad_request", "%s: %s", path, strerror(errno));
    bool has_key = false;
    while (!has_key && fgets(line, sizeof line, certificate))
        has_key = sscanf(line, " %15s = \"%40[^\"]", found, key) == 2 && !strcmp(found, name);
    fclose(certificate);
    if (!has_key || strlen(key) != KEY_LENGTH || !zmq_z85_decode((uint8_t *)line, key))
        return somstream_link_fail(link, "bad_request", "%s has no usable %s", path, name);
    return 0;
}

/* Sockets */

static void set_option(void *socket, int option, int value) { zmq_setsockopt(socket, option, &value, sizeof value); }

static void close_channel(somstream_channel *channel) {
    if (channel->socket) zmq_socket_monitor(channel->socket, NULL, 0);
    if (channel->monitor) zmq_close(channel->monitor);
    if (channel->socket) zmq_close(channel->socket);
    *channel = (somstream_channel){0};
}

static int open_channel(somstream_link *link, const somstream_line *line, somstream_channel *channel, bool ipv6) {
    char reports[32];
    snprintf(reports, sizeof reports, "inproc://reports-%u", ++link->channels_opened);
    void *socket = channel->socket = zmq_socket(link->context, ZMQ_DEALER);
    if (!socket || !(channel->monitor = zmq_socket(link->context, ZMQ_PAIR)) ||
        zmq_socket_monitor(socket, reports, WATCHED)) {
        somstream_link_fail(link, "unavailable", "cannot make a socket: %s", zmq_strerror(zmq_errno()));
        close_channel(channel);
        return -1;
    }
    set_option(channel->monitor, ZMQ_LINGER, 0);
    set_option(channel->monitor, ZMQ_RCVHWM, 0); /* A full monitor would stall the socket. */
    zmq_connect(channel->monitor, reports);
    set_option(socket, ZMQ_LINGER, 0);
    /* Otherwise a request would wait in the socket and arrive after its timeout. */
    set_option(socket, ZMQ_IMMEDIATE, 1);
    set_option(socket, ZMQ_SNDTIMEO, PAUSE_MS);
    set_option(socket, ZMQ_RCVTIMEO, PAUSE_MS);
    set_option(socket, ZMQ_TCP_KEEPALIVE, 1);
    set_option(socket, ZMQ_TCP_KEEPALIVE_IDLE, 60);
    set_option(socket, ZMQ_IPV6, ipv6);
    if (link->server_key[0]) {
        zmq_setsockopt(socket, ZMQ_CURVE_SERVERKEY, link->server_key, KEY_LENGTH + 1);
        zmq_setsockopt(socket, ZMQ_CURVE_PUBLICKEY, link->public_key, KEY_LENGTH + 1);
        zmq_setsockopt(socket, ZMQ_CURVE_SECRETKEY, link->secret_key, KEY_LENGTH + 1);
    }
    if (!zmq_connect(socket, line->endpoint)) return 0;
    somstream_link_fail(link, "bad_request", "cannot connect to %s: %s", line->endpoint, zmq_strerror(zmq_errno()));
    close_channel(channel);
    return -1;
}

/* What has happened to a channel since the last look. */
static int take_events(somstream_channel *channel) {
    int events = 0, more = 0;
    uint16_t event;
    /* A report is two frames, of which the first begins with the event. */
    while (channel->monitor && zmq_recv(channel->monitor, &event, sizeof event, ZMQ_DONTWAIT) >= 0) {
        zmq_getsockopt(channel->monitor, ZMQ_RCVMORE, &more, &(size_t){sizeof more});
        if (more) events |= event;
    }
    if (events & ZMQ_EVENT_HANDSHAKE_SUCCEEDED) channel->has_connected = true;
    return events;
}

void somstream_line_hang_up(somstream_line *line) {
    close_channel(&line->channel);
    close_channel(&line->rival);
}

static bool names_a_host(const char *endpoint) {
    if (strncmp(endpoint, "tcp://", 6) || strchr(endpoint, '[')) return false;
    return endpoint[6 + strspn(endpoint + 6, "0123456789.")] != ':';
}

int somstream_line_tend(somstream_link *link, somstream_line *line) {
    if (!line->channel.socket) {
        line->opened_at = somstream_now_ms();
        return open_channel(link, line, &line->channel, strchr(line->endpoint, '[') != NULL);
    }
    int events = take_events(&line->channel);
    if (line->channel.has_connected && (events & ZMQ_EVENT_DISCONNECTED) && !(events & REFUSED)) {
        /* For a moment, the old socket would still take requests for the connection that is gone. */
        somstream_line_hang_up(line);
        return somstream_line_tend(link, line) ? -1 : 1;
    }
    if (line->channel.has_connected) {
        close_channel(&line->rival);
    } else if (names_a_host(line->endpoint) && somstream_now_ms() - line->opened_at > IPV4_HEAD_START_MS) {
        /* ZeroMQ tries only one kind of a name's addresses, so a second socket tries the other kind. */
        if (!line->rival.socket && open_channel(link, line, &line->rival, true)) return -1;
        events |= take_events(&line->rival) & REFUSED;
        if (line->rival.has_connected) {
            close_channel(&line->channel);
            line->channel = line->rival;
            line->rival = (somstream_channel){0};
            events |= ZMQ_EVENT_DISCONNECTED;
        }
    }
    if (!(events & REFUSED)) return (events & ZMQ_EVENT_DISCONNECTED) != 0;
    somstream_line_hang_up(line); /* ZeroMQ never connects a refused socket again. */
    return somstream_link_fail(link, "forbidden", "the daemon at %s refused the connection; check the keys",
                               line->endpoint);
}

int somstream_link_open(somstream_link *link, const char *endpoint, const char *keys, int timeout_ms) {
    *link = (somstream_link){.timeout_ms = timeout_ms, .context = zmq_ctx_new(), .endpoints = strdup(endpoint)};
    zmq_msg_init(&link->frame);
    msgpack_unpacked_init(&link->reply);
    if (!link->context || !link->endpoints)
        return somstream_link_fail(link, "unavailable", "cannot make a socket: %s", zmq_strerror(zmq_errno()));
    if (keys && (load_key(link, link->server_key, keys, "server.key", "public-key") ||
                 load_key(link, link->public_key, keys, "client.key_secret", "public-key") ||
                 load_key(link, link->secret_key, keys, "client.key_secret", "secret-key")))
        return -1;
    link->line.endpoint = link->endpoints;
    if (somstream_route_open(link)) return -1;
    return link->route ? 0 : somstream_line_tend(link, &link->line);
}

void somstream_link_close(somstream_link *link) {
    msgpack_unpacked_destroy(&link->reply);
    zmq_msg_close(&link->frame);
    somstream_line_hang_up(&link->line);
    somstream_route_close(link);
    while (link->context && zmq_ctx_term(link->context) && zmq_errno() == EINTR) continue;
    free(link->endpoints);
}

/* Calls */

/* Whether a daemon was connected to take it. */
static bool send_attempt(somstream_link *link, const msgpack_sbuffer *body) {
    void *socket = link->line.channel.socket;
    link->attempt++;
    if (zmq_send(socket, &link->attempt, sizeof link->attempt, ZMQ_SNDMORE) < 0) return false;
    /* A message that has begun must be ended, whatever signal arrives. */
    while (zmq_send(socket, body->data, body->size, 0) < 0 && zmq_errno() == EINTR) continue;
    link->sends++;
    return true;
}

bool somstream_link_unpack(somstream_link *link) {
    const char *data = zmq_msg_data(&link->frame);
    return msgpack_unpack_next(&link->reply, data, zmq_msg_size(&link->frame), NULL) == MSGPACK_UNPACK_SUCCESS;
}

/* Whether the next message, if one comes within a pause, is the current attempt's reply. */
static bool receive_reply(somstream_link *link) {
    bool is_first = true, is_ours = false;
    for (;;) {
        if (zmq_msg_recv(&link->frame, link->line.channel.socket, 0) < 0) {
            if (is_first || zmq_errno() != EINTR) return false;
            continue;
        }
        const char *data = zmq_msg_data(&link->frame);
        size_t size = zmq_msg_size(&link->frame);
        if (is_first) is_ours = size == sizeof link->attempt && !memcmp(data, &link->attempt, size);
        is_first = false;
        if (!zmq_msg_more(&link->frame)) return is_ours && somstream_link_unpack(link);
    }
}

/* Notes the reply's error, and says whether it is one that passes. */
static bool is_worth_retrying(somstream_link *link) {
    msgpack_object error = somstream_field(link->reply.data, "error");
    somstream_fault *fault = &link->fault;
    somstream_copy_text(fault->code, sizeof fault->code, somstream_field(error, "code"));
    somstream_copy_text(fault->message, sizeof fault->message, somstream_field(error, "message"));
    bool is_unknown = !strcmp(fault->code, "outcome_unknown");
    link->in_doubt |= is_unknown;
    return is_unknown || !strcmp(fault->code, "busy") || somstream_is_true(somstream_field(error, "starting"));
}

/* Gives the time afterwards. */
static int64_t rest(long milliseconds) {
    nanosleep(&(struct timespec){.tv_nsec = milliseconds * 1000000L}, NULL);
    return somstream_now_ms();
}

/* A silence of `patience` brings a new socket, and so does one more of twice that. */
static int repeat(somstream_link *link, const msgpack_sbuffer *body, int timeout_ms, int64_t patience) {
    int64_t now = somstream_now_ms(), deadline = now + timeout_ms, quiet_since = now;
    int silences = 0;
    bool is_out = false;
    link->in_doubt = false;
    link->sends = 0;
    somstream_link_fail(link, "unavailable", "no answer within %d ms; check the daemon, and the keys if it has any",
                        timeout_ms);
    for (; now < deadline; now = somstream_now_ms()) {
        bool is_silent = silences < 2 && now - quiet_since > patience << silences;
        if (is_silent) {
            somstream_line_hang_up(&link->line);
            silences++;
            quiet_since = now;
        }
        int state = link->route ? somstream_route_tend(link) : somstream_line_tend(link, &link->line);
        if (is_silent || state) {
            link->in_doubt |= is_out;
            is_out = false;
        }
        if (state < 0) return -1;
        if (!link->line.channel.socket) { /* None of several daemons is known to be active. */
            quiet_since = rest(SEARCH_TICK_MS);
            continue;
        }
        if (!is_out && !(is_out = send_attempt(link, body))) continue;
        if (!receive_reply(link)) continue;
        is_out = false;
        if (somstream_is_true(somstream_field(link->reply.data, "ok"))) return 0;
        if (!is_worth_retrying(link)) return -1;
        quiet_since = rest(PAUSE_MS);
    }
    link->in_doubt |= is_out;
    somstream_line_hang_up(&link->line);
    if (link->route) somstream_route_note_vacancy(link);
    return -1;
}

static int call_within(somstream_link *link, const msgpack_sbuffer *body, int timeout_ms, int64_t patience) {
    int status = repeat(link, body, timeout_ms, patience);
    if (link->route) somstream_route_end_search(link);
    return status;
}

int somstream_link_call(somstream_link *link, const msgpack_sbuffer *body) {
    return call_within(link, body, link->timeout_ms, link->timeout_ms / 8 + 1);
}

void somstream_link_call_briefly(somstream_link *link, const msgpack_sbuffer *body) {
    const somstream_fault fault = link->fault;
    call_within(link, body, link->timeout_ms < BRIEF_MS ? link->timeout_ms : BRIEF_MS, BRIEF_MS);
    link->fault = fault;
}

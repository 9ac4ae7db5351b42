#include "route.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    ROUND_MS = 300, /* before a call starts a search, and then for every daemon to answer */
    FRESH_MS = 600, /* for which a daemon's "ready" is believed */
    PING_PATIENCE_MS = 2000, /* before a daemon that is silent, or has refused the key, is asked again */
    ID_SIZE = 64,
    REFUSED = 2, /* from `tend` */
};

static const char PING[] = "\x81\xa2op\xa4ping"; /* {"op": "ping"} */

typedef struct {
    somstream_line line;
    char state[16], state_id[ID_SIZE]; /* `state` is empty until the daemon has answered on this connection. */
    int64_t heard_at, next_ping;
    bool has_refused; /* the key, and has not answered since */
} probe;

struct somstream_route {
    char state_id[ID_SIZE]; /* Of the state that is followed. Empty until a daemon is found to be active. */
    int64_t search_at;      /* When this call's search begins. 0 between calls. */
    size_t count;
    probe probes[];
};

static size_t count_of(const char *text, const char *part) {
    size_t count = 0;
    for (; (text = strstr(text, part)); text++) count++;
    return count;
}

int somstream_route_open(somstream_link *link) {
    char *next = link->endpoints;
    size_t count = count_of(next, ",") + 1;
    /* The path of a lone ipc:// endpoint may have commas of its own. */
    if (count == 1 || (!strncmp(next, "ipc://", 6) && count_of(next, "://") == 1)) return 0;
    somstream_route *route = link->route = calloc(1, sizeof *route + count * sizeof(probe));
    if (!route) return somstream_link_fail(link, "too_large", "out of memory");
    while (route->count < count) {
        char *start = next + strspn(next, " "), *end = start + strcspn(start, ",");
        for (next = end + 1; end > start && end[-1] == ' ';) end--;
        if (end == start) return somstream_link_fail(link, "bad_request", "one of the endpoints is empty");
        *end = '\0';
        somstream_line *line = &route->probes[route->count++].line;
        line->endpoint = start;
        if (somstream_line_tend(link, line)) return -1;
    }
    return 0;
}

void somstream_route_end_search(somstream_link *link) {
    somstream_route *route = link->route;
    for (probe *each = route->probes; each < route->probes + route->count; each++) {
        somstream_line_hang_up(&each->line);
        *each = (probe){.line = each->line};
    }
    route->search_at = 0;
}

void somstream_route_close(somstream_link *link) {
    if (link->route) somstream_route_end_search(link);
    free(link->route);
}

static int round_ms(const somstream_link *link) {
    return link->timeout_ms / 4 < ROUND_MS ? link->timeout_ms / 4 : ROUND_MS;
}

static bool is_ready(const probe *daemon, int64_t now) {
    return !strcmp(daemon->state, "ready") && now - daemon->heard_at < FRESH_MS;
}

static void note_answer(probe *daemon, msgpack_object reply, int64_t now) {
    if (!somstream_is_true(somstream_field(reply, "ok"))) return;
    somstream_copy_text(daemon->state, sizeof daemon->state, somstream_field(reply, "state"));
    somstream_copy_text(daemon->state_id, ID_SIZE, somstream_field(reply, "state_id"));
    if (!daemon->state[0]) strcpy(daemon->state, "ready");
    /* Daemons that name no state share none. */
    if (!daemon->state_id[0]) snprintf(daemon->state_id, ID_SIZE, "%p", (void *)daemon);
    daemon->heard_at = now;
    daemon->has_refused = false;
}

/* As `somstream_line_tend`, but a refusal is no fault, since a new key reaches one daemon before the other. */
static int tend(somstream_link *link, somstream_line *line) {
    const somstream_fault fault = link->fault;
    int status = somstream_line_tend(link, line);
    if (status >= 0 || strcmp(link->fault.code, "forbidden")) return status;
    link->fault = fault;
    return REFUSED;
}

static int ask(somstream_link *link, probe *daemon, int64_t now) {
    if (!daemon->line.channel.socket && now < daemon->next_ping) return 0;
    int status = tend(link, &daemon->line);
    if (status) *daemon = (probe){.line = daemon->line, .has_refused = daemon->has_refused};
    if (status < 0) return -1;
    if (status == REFUSED) {
        daemon->has_refused = true;
        daemon->next_ping = now + PING_PATIENCE_MS;
        return 0;
    }
    void *socket = daemon->line.channel.socket;
    if (now >= daemon->next_ping && zmq_send(socket, PING, sizeof PING - 1, ZMQ_DONTWAIT) >= 0)
        daemon->next_ping = now + PING_PATIENCE_MS;
    while (zmq_msg_recv(&link->frame, socket, ZMQ_DONTWAIT) >= 0) {
        if (somstream_link_unpack(link)) note_answer(daemon, link->reply.data, now);
        daemon->next_ping = now + round_ms(link) / 2;
    }
    return 0;
}

static int ask_all(somstream_link *link, int64_t now) {
    somstream_route *route = link->route;
    const char *state_id = route->probes[0].state_id;
    size_t refusals = 0, alike = 0;
    for (probe *each = route->probes; each < route->probes + route->count; each++) {
        if (ask(link, each, now)) return -1;
        refusals += each->has_refused;
        alike += each->state[0] && !strcmp(each->state_id, state_id);
    }
    if (refusals == route->count)
        return somstream_link_fail(link, "forbidden", "every daemon refused the connection; check the keys");
    /* Another state than the one followed so far passes only if every daemon now serves it. */
    if (route->state_id[0] && alike == route->count) memcpy(route->state_id, state_id, ID_SIZE);
    return 0;
}

static int search(somstream_link *link, int64_t now) {
    if (ask_all(link, now)) return -1;
    somstream_route *route = link->route;
    const char *state_id = route->state_id, *known = link->line.endpoint;
    const bool was_found = state_id[0], is_open = link->line.channel.socket;
    probe *ready = NULL, *stranger = NULL;
    size_t heard = 0;
    for (probe *each = route->probes; each < route->probes + route->count; each++) {
        if (!each->state[0]) continue;
        heard++;
        if (!state_id[0]) {
            state_id = each->state_id;
            known = each->line.endpoint;
        }
        if (strcmp(each->state_id, state_id))
            stranger = each;
        else if (is_ready(each, now) && (!ready || each->line.endpoint == link->line.endpoint))
            ready = each;
    }
    if (is_open && ready && ready->line.endpoint == link->line.endpoint) return 0;
    /* Only to replace a connection that is gone is there no need to hear them all. */
    bool is_urgent = was_found && !is_open && ready;
    if (!is_urgent && heard < route->count && now - route->search_at < round_ms(link)) return 0;
    if (stranger && !(was_found && ready)) {
        somstream_line_hang_up(&link->line);
        return somstream_link_fail(
            link, "conflict",
            "the daemons found at %s and then at %s serve different states; name only those of one database", known,
            stranger->line.endpoint);
    }
    if (!ready) return 0;
    memcpy(route->state_id, ready->state_id, ID_SIZE);
    const somstream_line old = link->line;
    link->line = ready->line;
    ready->line = old; /* to be hung up with the others */
    ready->line.endpoint = link->line.endpoint;
    somstream_route_end_search(link);
    return 1;
}

int somstream_route_tend(somstream_link *link) {
    somstream_route *route = link->route;
    int64_t now = somstream_now_ms();
    int status = link->line.channel.socket ? tend(link, &link->line) : 0;
    if (status) {
        somstream_line_hang_up(&link->line); /* Whatever listens there next may be another daemon. */
        return status < 0 ? -1 : 1;
    }
    if (!route->search_at) route->search_at = now + round_ms(link);
    if (!link->line.channel.socket && route->search_at > now) route->search_at = now;
    return now < route->search_at ? 0 : search(link, now);
}

void somstream_route_note_vacancy(somstream_link *link) {
    const somstream_route *route = link->route;
    int64_t now = somstream_now_ms();
    char reasons[sizeof link->fault.message] = "";
    if (!route->search_at || now < route->search_at) return;
    for (const probe *each = route->probes; each < route->probes + route->count; each++) {
        if (is_ready(each, now)) return;
        bool has_told = each->state[0] && strcmp(each->state, "ready");
        const char *silence = each->has_refused ? "refused the connection" : "did not answer";
        size_t used = strlen(reasons);
        snprintf(reasons + used, sizeof reasons - used, "%s%s %s%s", used ? ", and " : "", each->line.endpoint,
                 has_told ? "is " : silence, has_told ? each->state : "");
    }
    somstream_link_fail(link, "unavailable", "no daemon is active: %s", reasons);
}

#define _POSIX_C_SOURCE 200809L

#include "somstream.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "link.h"

enum {
    DEFAULT_TIMEOUT_MS = 30000,
    LONGEST_PAUSE_MS = 6 * 3600 * 1000, /* A daemon forgets an idle producer after a day. */
    SMALL_BYTES = 32 * 1024,            /* sent without asking for the daemon's limit */
    LONGEST_NAME = 128,
};

struct somstream {
    somstream_link link;
    char model[LONGEST_NAME + 1];
    msgpack_sbuffer body;
    msgpack_packer packer;
    bool is_incomplete; /* Memory ran out while the body was written. */
    uint64_t most_bytes;
    char producer[33]; /* Empty when the next `learn` must take a new id. */
    uint64_t seq;
    int64_t heard_at;
    bool is_settled; /* No copy of any of the producer's requests can still reach the daemon. */
    pid_t process;   /* The one that opened the client. */
};

/* Requests */

static int append(void *data, const char *bytes, size_t size) {
    somstream *client = data;
    client->is_incomplete |= msgpack_sbuffer_write(&client->body, bytes, size) != 0;
    return 0;
}

static void put_text(somstream *client, const char *text) {
    msgpack_pack_str_with_body(&client->packer, text, strlen(text));
}

static void put_field(somstream *client, const char *name, const char *text) {
    put_text(client, name);
    put_text(client, text);
}

/* Starts a request that will have `fields` beside its op. */
static void begin(somstream *client, const char *op, size_t fields) {
    msgpack_sbuffer_clear(&client->body);
    client->is_incomplete = false;
    msgpack_pack_map(&client->packer, 1 + fields);
    put_field(client, "op", op);
}

static int call(somstream *client) {
    if (client->is_incomplete) return somstream_link_fail(&client->link, "too_large", "out of memory");
    return somstream_link_call(&client->link, &client->body);
}

static msgpack_object reply_field(const somstream *client, const char *name) {
    return somstream_field(client->link.reply.data, name);
}

/* Far past its limit, a daemon cuts the connection without a word. */
static int require_room(somstream *client, somstream_rows rows) {
    double bytes = (double)rows.x.rows * ((double)rows.x.dim + (rows.time != NULL)) * sizeof(double);
    for (size_t i = 0; rows.words && i < rows.x.rows * rows.x.dim; i++)
        if (rows.words[i]) bytes += (double)strlen(rows.words[i]);
    if (bytes <= SMALL_BYTES) return 0;
    if (!client->most_bytes) {
        begin(client, "ping", 0);
        if (call(client)) return -1;
        client->most_bytes = somstream_field(reply_field(client, "limits"), "message_bytes").via.u64;
    }
    if (bytes <= (double)client->most_bytes) return 0;
    return somstream_link_fail(&client->link, "too_large", "x has %.0f bytes; the limit is %llu", bytes,
                               (unsigned long long)client->most_bytes);
}

/* A packed array of `rows` by `dim` values, or with `is_flat`, of one axis. */
static void put_doubles(somstream *client, const double *values, size_t rows, size_t dim, bool is_flat) {
    const uint16_t byte_order = 1;
    msgpack_pack_map(&client->packer, 3);
    put_field(client, "dtype", *(const char *)&byte_order ? "<f8" : ">f8");
    put_text(client, "shape");
    msgpack_pack_array(&client->packer, is_flat ? 1 : 2);
    msgpack_pack_uint64(&client->packer, rows);
    if (!is_flat) msgpack_pack_uint64(&client->packer, dim);
    put_text(client, "data");
    msgpack_pack_bin_with_body(&client->packer, values, rows * dim * sizeof(double));
}

static void put_lists(somstream *client, somstream_samples x, const char *const *words) {
    msgpack_pack_array(&client->packer, x.rows);
    for (size_t i = 0; i < x.rows * x.dim; i++) {
        if (i % x.dim == 0) msgpack_pack_array(&client->packer, x.dim);
        if (words[i])
            put_text(client, words[i]);
        else
            msgpack_pack_double(&client->packer, x.values ? x.values[i] : NAN);
    }
}

/* Starts a request with the model and its samples, and `fields` more to come. */
static int begin_with(somstream *client, const char *op, somstream_rows rows, size_t fields) {
    somstream_samples x = rows.x;
    if (require_room(client, rows)) return -1;
    begin(client, op, 2 + (x.features != NULL) + fields);
    put_field(client, "model", client->model);
    put_text(client, "x");
    if (rows.words && x.dim)
        put_lists(client, x, rows.words);
    else
        put_doubles(client, x.values, x.rows, x.dim, false);
    if (x.features) {
        put_text(client, "features");
        msgpack_pack_array(&client->packer, x.dim);
        for (size_t i = 0; i < x.dim; i++) put_text(client, x.features[i]);
    }
    return 0;
}

static void put_labels(somstream *client, const somstream_label *labels, size_t count) {
    put_text(client, "y");
    msgpack_pack_array(&client->packer, count);
    for (size_t i = 0; i < count; i++) {
        if (labels[i].text)
            put_text(client, labels[i].text);
        else if (labels[i].is_number)
            msgpack_pack_int64(&client->packer, labels[i].number);
        else if (labels[i].is_boolean)
            (labels[i].number ? msgpack_pack_true : msgpack_pack_false)(&client->packer);
        else
            msgpack_pack_nil(&client->packer);
    }
}

/* Replies */

static bool is_integer(msgpack_object value) {
    return value.type == MSGPACK_OBJECT_POSITIVE_INTEGER || value.type == MSGPACK_OBJECT_NEGATIVE_INTEGER;
}

static double as_double(msgpack_object value) {
    if (value.type == MSGPACK_OBJECT_FLOAT64 || value.type == MSGPACK_OBJECT_FLOAT32) return value.via.f64;
    return is_integer(value) ? (double)value.via.i64 : NAN;
}

/* The reply's list of `rows` values under `name`. */
static int column(somstream *client, const char *name, size_t rows, const msgpack_object **values) {
    msgpack_object list = reply_field(client, name);
    if (list.type != MSGPACK_OBJECT_ARRAY || list.via.array.size != rows) {
        somstream_link_fail(&client->link, "internal", "the reply lacks a %s for each row", name);
        return -1;
    }
    *values = list.via.array.ptr;
    return 0;
}

/* Lets the daemon forget the producer now, not in a day, unless it could then learn a late copy a second time. */
static void discard_producer(somstream *client) {
    if (client->producer[0] && client->is_settled && client->seq > 1) {
        begin(client, "release", 1);
        put_text(client, "producers");
        msgpack_pack_map(&client->packer, 1);
        put_text(client, client->model);
        msgpack_pack_array(&client->packer, 1);
        put_text(client, client->producer);
        if (!client->is_incomplete) somstream_link_call_briefly(&client->link, &client->body);
    }
    client->producer[0] = '\0';
}

/* The interface */

somstream *somstream_open(const somstream_options *options, somstream_fault *fault) {
    const char *endpoint = options->endpoint ? options->endpoint : "tcp://127.0.0.1:7766";
    int timeout_ms = options->timeout_ms ? options->timeout_ms : DEFAULT_TIMEOUT_MS;
    somstream *client = calloc(1, sizeof *client);
    if (!client) {
        *fault = (somstream_fault){"too_large", "out of memory"};
        return NULL;
    }
    client->process = getpid();
    msgpack_sbuffer_init(&client->body);
    msgpack_packer_init(&client->packer, client, append);
    int status = somstream_link_open(&client->link, endpoint, options->keys, timeout_ms);
    if (!options->model || strlen(options->model) > LONGEST_NAME)
        status = somstream_link_fail(&client->link, "bad_request", "a model's name has 1 to 128 characters");
    /* Retries must end long before the daemon could have forgotten what it learned. */
    if (timeout_ms < 0 || timeout_ms > LONGEST_PAUSE_MS)
        status = somstream_link_fail(&client->link, "bad_request", "the timeout must be between 1 ms and 6 hours");
    if (status) {
        *fault = client->link.fault;
        somstream_close(client);
        return NULL;
    }
    strcpy(client->model, options->model);
    return client;
}

void somstream_close(somstream *client) {
    if (!client) return;
    /* In a forked child, the producer and the sockets are still the parent's. */
    if (client->process == getpid()) {
        discard_producer(client);
        somstream_link_close(&client->link);
    }
    msgpack_sbuffer_destroy(&client->body);
    free(client);
}

const somstream_fault *somstream_error(const somstream *client) { return &client->link.fault; }

int somstream_create(somstream *client, const char *kind) {
    begin(client, "create", 2);
    put_field(client, "model", client->model);
    put_field(client, "kind", kind);
    return call(client);
}

static int become_new_producer(somstream *client) {
    unsigned long long id[2];
    discard_producer(client);
    if (getentropy(id, sizeof id))
        return somstream_link_fail(&client->link, "unavailable", "the system gives no random bytes");
    snprintf(client->producer, sizeof client->producer, "%016llx%016llx", id[0], id[1]);
    client->seq = 1;
    client->is_settled = true;
    client->heard_at = somstream_now_ms();
    return 0;
}

static int learn_failed(somstream *client) {
    somstream_link *link = &client->link;
    const somstream_fault cause = link->fault;
    bool is_refused = !strcmp(cause.code, "bad_request") || !strcmp(cause.code, "too_large");
    /* Unless this number is surely unused, it must never be given to other samples. */
    bool in_doubt = link->in_doubt;
    if (in_doubt || !is_refused) discard_producer(client);
    if (!strcmp(cause.code, "out_of_order"))
        return somstream_link_fail(link, cause.code,
                                   "samples were lost: %s was restored from an older copy, or replaced", client->model);
    if (in_doubt && !is_refused)
        return somstream_link_fail(link, "outcome_unknown", "%s; the learn may have been applied", cause.message);
    return -1;
}

int somstream_learn_rows(somstream *client, somstream_rows rows, const somstream_label *labels,
                         somstream_learned *result) {
    size_t fields = 2 + (labels != NULL) + (rows.time != NULL) + rows.only_new;
    bool is_known = client->producer[0] && somstream_now_ms() - client->heard_at < LONGEST_PAUSE_MS;
    if ((!is_known && become_new_producer(client)) || begin_with(client, "learn", rows, fields)) return -1;
    /* A repeat carries the same number, by which the daemon knows not to learn it again. */
    put_field(client, "producer", client->producer);
    put_text(client, "seq");
    msgpack_pack_uint64(&client->packer, client->seq);
    if (labels) put_labels(client, labels, rows.x.rows);
    if (rows.time) {
        put_text(client, "time");
        put_doubles(client, rows.time, rows.x.rows, 1, true);
    }
    if (rows.only_new) {
        put_text(client, "only_new");
        msgpack_pack_true(&client->packer);
    }
    int status = call(client);
    if (client->link.in_doubt || client->link.sends > 1) client->is_settled = false;
    if (status) return learn_failed(client);
    client->seq++;
    client->heard_at = somstream_now_ms();
    if (result) {
        msgpack_object skipped = reply_field(client, "skipped");
        result->seen = reply_field(client, "seen").via.i64;
        result->skipped = is_integer(skipped) ? skipped.via.i64 : rows.only_new ? -1 : 0;
    }
    return 0;
}

int somstream_encode_rows(somstream *client, somstream_rows rows, somstream_encoded *results) {
    somstream_samples x = rows.x;
    const msgpack_object *codes, *distances, *novelties;
    if (begin_with(client, "encode", rows, 0) || call(client) || column(client, "code", x.rows, &codes) ||
        column(client, "distance", x.rows, &distances) || column(client, "novelty", x.rows, &novelties))
        return -1;
    somstream_encoded result;
    somstream_copy_text(result.version, sizeof result.version, reply_field(client, "version"));
    for (size_t i = 0; i < x.rows; i++) {
        result.code = codes[i].via.i64;
        result.distance = as_double(distances[i]);
        result.novelty = as_double(novelties[i]);
        results[i] = result;
    }
    return 0;
}

int somstream_classify_rows(somstream *client, somstream_rows rows, somstream_classified *results) {
    somstream_samples x = rows.x;
    const msgpack_object *labels, *confidences;
    if (begin_with(client, "classify", rows, 0) || call(client) || column(client, "label", x.rows, &labels) ||
        column(client, "confidence", x.rows, &confidences))
        return -1;
    for (size_t i = 0; i < x.rows; i++) {
        somstream_label label = {.is_number = is_integer(labels[i])};
        if (label.is_number) label.number = labels[i].via.i64;
        label.is_boolean = labels[i].type == MSGPACK_OBJECT_BOOLEAN;
        if (label.is_boolean) label.number = labels[i].via.boolean;
        if (labels[i].type == MSGPACK_OBJECT_STR) {
            size_t size = (size_t)labels[i].via.str.size + 1;
            char *text = msgpack_zone_malloc(client->link.reply.zone, size);
            if (!text) return somstream_link_fail(&client->link, "too_large", "out of memory");
            somstream_copy_text(text, size, labels[i]);
            label.text = text;
        }
        results[i] = (somstream_classified){label, as_double(confidences[i])};
    }
    return 0;
}

int somstream_learn(somstream *client, somstream_samples x, const somstream_label *labels, int64_t *seen) {
    somstream_learned result;
    if (somstream_learn_rows(client, (somstream_rows){.x = x}, labels, &result)) return -1;
    if (seen) *seen = result.seen;
    return 0;
}

int somstream_encode(somstream *client, somstream_samples x, somstream_encoded *results) {
    return somstream_encode_rows(client, (somstream_rows){.x = x}, results);
}

int somstream_classify(somstream *client, somstream_samples x, somstream_classified *results) {
    return somstream_classify_rows(client, (somstream_rows){.x = x}, results);
}

/* A blocking client for the somstream daemon, on libzmq and msgpack-c.
 *
 * A call returns 0, or -1 with the cause in somstream_error(). It is tried again until the timeout, also
 * across a restart or a takeover, and samples are learned exactly once. Use a client from one thread at a time.
 */
#ifndef SOMSTREAM_H
#define SOMSTREAM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A connection to one model. */
typedef struct somstream somstream;

typedef struct {
    /* NULL for tcp://127.0.0.1:7766. For daemons that share a PostgreSQL state, join their endpoints with commas:
     * calls go to the active one. */
    const char *endpoint;
    const char *model;
    const char *keys; /* For CURVE: this client's folder from `somstream keygen`. NULL for none. */
    int timeout_ms;   /* How long a call may take, with its retries. 0 for 30 s. */
} somstream_options;

typedef struct {
    char code[32]; /* The protocol's, or "unavailable" if there was no answer and nothing changed. */
    char message[512];
} somstream_fault;

/* `rows` samples of `dim` values each, one sample after another. NaN is a missing value. */
typedef struct {
    const double *values;
    size_t rows, dim;
    const char *const *features; /* `dim` names, or NULL for the model's own order */
} somstream_samples;

/* Samples with words or times. Leave what you do not use at zero. */
typedef struct {
    somstream_samples x;
    const char *const *words; /* One for each of x's values, which it replaces unless it is NULL: a category. */
    const double *time;       /* Unix seconds, one for each row, or NaN for none. Only learning uses it. */
    bool only_new;            /* Skip the rows that were learned before, as told by `time`. */
} somstream_rows;

typedef struct {
    int64_t seen;    /* How many samples the model has learned so far. */
    int64_t skipped; /* By `only_new`. It is -1 if the reply that had the count was lost. */
} somstream_learned;

/* A string if `text` is not NULL, or else an integer if `is_number`, or else a boolean in `number` if
 * `is_boolean`, or else no label. */
typedef struct {
    const char *text;
    bool is_number;
    int64_t number;
    bool is_boolean;
} somstream_label;

typedef struct {
    char version[13];
    int64_t code;
    double distance, novelty; /* NaN where there is none */
} somstream_encoded;

typedef struct {
    somstream_label label; /* Its text lasts until the client's next call. */
    double confidence;
} somstream_classified;

/* Connects in the background. Returns NULL, with the cause in `fault`, if the options are unusable. */
somstream *somstream_open(const somstream_options *options, somstream_fault *fault);

/* Also lets the daemon forget this client's producer, for which it waits a second at most. */
void somstream_close(somstream *client);

/* Why the last call failed. */
const somstream_fault *somstream_error(const somstream *client);

/* Creates the model with default options, unless it exists. `kind` is "som", "lvq" or "assom". */
int somstream_create(somstream *client, const char *kind);

/* Returns once the samples are on disk. `labels` has one for each row. It and `seen` may be NULL. */
int somstream_learn(somstream *client, somstream_samples x, const somstream_label *labels, int64_t *seen);

/* `results` has room for one for each row. */
int somstream_encode(somstream *client, somstream_samples x, somstream_encoded *results);
int somstream_classify(somstream *client, somstream_samples x, somstream_classified *results);

/* The same three, for samples with words or times. `labels` and `result` may be NULL. */
int somstream_learn_rows(somstream *client, somstream_rows rows, const somstream_label *labels,
                         somstream_learned *result);
int somstream_encode_rows(somstream *client, somstream_rows rows, somstream_encoded *results);
int somstream_classify_rows(somstream *client, somstream_rows rows, somstream_classified *results);

#ifdef __cplusplus
}
#endif
#endif

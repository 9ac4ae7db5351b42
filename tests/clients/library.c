#undef NDEBUG
#include <assert.h>
#include <math.h>
#include <string.h>

#include "somstream.h"

enum { ROWS = 5000 };

static void use_times(const char *endpoint) {
    somstream_fault fault;
    somstream_learned learned;
    somstream *client = somstream_open(&(somstream_options){.endpoint = endpoint, .model = "times-c"}, &fault);
    assert(!somstream_create(client, "som"));
    somstream_rows rows = {.x = {(double[]){1, 2, 3}, 2, 1, NULL}, .only_new = true};
    assert(somstream_learn_rows(client, rows, NULL, NULL) && !strcmp(somstream_error(client)->code, "bad_request"));
    rows.time = (double[]){1.7e9, 1.7e9 + 1, 1.7e9 + 1.5};
    assert(!somstream_learn_rows(client, rows, NULL, &learned) && learned.seen == 2 && learned.skipped == 0);
    rows.x.rows = 3;
    assert(!somstream_learn_rows(client, rows, NULL, &learned) && learned.seen == 3 && learned.skipped == 2);
    rows.only_new = false;
    assert(!somstream_learn_rows(client, rows, NULL, &learned) && learned.seen == 6 && learned.skipped == 0);
    somstream_close(client);
}

static void use_words(const char *endpoint) {
    static double values[ROWS][2];
    static const char *words[ROWS * 2];
    static somstream_label labels[ROWS];
    somstream_fault fault;
    somstream *client = somstream_open(&(somstream_options){.endpoint = endpoint, .model = "words-c"}, &fault);
    assert(!somstream_create(client, "lvq"));
    for (int i = 0; i < ROWS; i++) {
        values[i][0] = i % 7;
        words[2 * i + 1] = labels[i].text = i % 2 ? "run" : "idle";
    }
    somstream_rows all = {.x = {values[0], ROWS, 2, (const char *[]){"heat", "mode"}}, .words = words};
    assert(!somstream_learn_rows(client, all, labels, NULL));

    all.x.rows = 2;
    somstream_classified classified[2];
    assert(!somstream_classify_rows(client, all, classified));
    assert(!strcmp(classified[0].label.text, "idle") && !strcmp(classified[1].label.text, "run"));
    words[3] = "purge";
    somstream_encoded encoded[2];
    assert(!somstream_encode_rows(client, all, encoded) && encoded[1].novelty > 1);
    words[0] = "hot";
    assert(somstream_learn_rows(client, all, labels, NULL) && strstr(somstream_error(client)->message, "heat"));
    somstream_close(client);
}

int main(int argc, char **argv) {
    static double values[ROWS][2];
    static somstream_label labels[ROWS];
    somstream_fault fault;
    assert(argc == 2);
    assert(!somstream_open(&(somstream_options){.endpoint = "nonsense", .model = "m"}, &fault));
    assert(!strcmp(fault.code, "bad_request"));
    somstream *client = somstream_open(&(somstream_options){.endpoint = argv[1], .model = "library-c"}, &fault);
    assert(!somstream_create(client, "som"));

    const somstream_label low = {.text = "low"}, high = {.is_number = true, .number = -7};
    for (int i = 0; i < ROWS; i++) {
        values[i][0] = i % 2 * 10 + i % 7 * 0.1;
        values[i][1] = -values[i][0];
        if (i % 3) labels[i] = i % 2 ? high : low;
    }
    int64_t seen;
    somstream_samples all = {values[0], ROWS, 2, (const char *[]){"a", "b"}};
    assert(!somstream_learn(client, all, labels, &seen) && seen == ROWS);

    somstream_samples swapped = {(double[]){0, 0, -10, 10, NAN, NAN}, 3, 2, (const char *[]){"b", "a"}};
    somstream_classified classified[3];
    assert(!somstream_classify(client, swapped, classified));
    assert(!strcmp(classified[0].label.text, "low") && classified[0].confidence > 0.5);
    assert(classified[1].label.is_number && classified[1].label.number == -7);
    assert(!classified[2].label.text && !classified[2].label.is_number && isnan(classified[2].confidence));

    somstream_encoded encoded[3];
    assert(!somstream_encode(client, swapped, encoded));
    assert(strlen(encoded[1].version) == 12 && encoded[1].distance < 0.5 && encoded[0].code != encoded[1].code);
    assert(encoded[2].code == -1 && isnan(encoded[2].distance));

    /* Refused by its size alone, before any value is read. */
    all.rows = 1000000000;
    assert(somstream_learn(client, all, NULL, NULL) && !strcmp(somstream_error(client)->code, "too_large"));
    all.rows = 1;
    assert(!somstream_learn(client, all, NULL, &seen) && seen == ROWS + 1);
    somstream_close(client);
    use_times(argv[1]);
    use_words(argv[1]);
    return 0;
}

#undef NDEBUG
#include <assert.h>
#include <math.h>
#include <string.h>

#include "somstream.h"

enum { ROWS = 5000 };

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
    return 0;
}

/* Usage: example ENDPOINT MODEL [KEYS]
 * Each line of input is a label and a sample to learn, or "?" and a sample to encode and classify.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "somstream.h"

enum { LONGEST_LINE = 4096 };

static int learn(somstream *client, somstream_samples x, const char *label) {
    int64_t seen;
    if (somstream_learn(client, x, &(somstream_label){.text = label}, &seen)) return -1;
    printf("seen %" PRId64 "\n", seen);
    return 0;
}

static int ask(somstream *client, somstream_samples x) {
    somstream_encoded encoded;
    somstream_classified classified;
    if (somstream_encode(client, x, &encoded) || somstream_classify(client, x, &classified)) return -1;
    printf("%s %" PRId64 " %.17g ", encoded.version, encoded.code, encoded.distance);
    if (classified.label.is_number)
        printf("%" PRId64 "\n", classified.label.number);
    else if (classified.label.is_boolean)
        puts(classified.label.number ? "true" : "false");
    else
        puts(classified.label.text ? classified.label.text : "");
    return 0;
}

static void report(FILE *stream, const somstream_fault *fault) {
    fprintf(stream, "%s: %s\n", fault->code, fault->message);
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: example ENDPOINT MODEL [KEYS]\n", stderr);
        return 2;
    }
    const char *timeout = getenv("TIMEOUT_MS");
    somstream_options options = {
        .endpoint = argv[1], .model = argv[2], .keys = argv[3], .timeout_ms = timeout ? atoi(timeout) : 0};
    somstream_fault fault;
    somstream *client = somstream_open(&options, &fault);
    if (!client || somstream_create(client, "som")) {
        report(stderr, client ? somstream_error(client) : &fault);
        somstream_close(client);
        return 1;
    }
    char line[LONGEST_LINE];
    double values[LONGEST_LINE / 2];
    while (fgets(line, sizeof line, stdin)) {
        const char *label = strtok(line, " \n");
        somstream_samples x = {.values = values, .rows = 1};
        for (const char *word; (word = strtok(NULL, " \n"));) values[x.dim++] = atof(word);
        if (label && (strcmp(label, "?") ? learn(client, x, label) : ask(client, x)))
            report(stdout, somstream_error(client));
        fflush(stdout);
    }
    somstream_close(client);
    return 0;
}

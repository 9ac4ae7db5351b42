/* Gives a process two host names on loopback, six.test and both.test, and a wall clock that a file steps. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

int getaddrinfo(const char *host, const char *service, const struct addrinfo *hints, struct addrinfo **found) {
    int wants_four = hints && hints->ai_family == AF_INET;
    if (host && !strcmp(host, "six.test")) {
        if (wants_four) return EAI_NONAME;
        host = "::1";
    } else if (host && !strcmp(host, "both.test")) {
        host = wants_four ? "127.0.0.1" : "::1";
    }
    return REAL(getaddrinfo)(host, service, hints, found);
}

static time_t step(void) {
    const char *path = getenv("CLOCK_STEPPED_IF");
    return path && !access(path, F_OK) ? 2 * 86400 : 0;
}

time_t time(time_t *copy) {
    time_t now = REAL(time)(NULL) + step();
    return copy ? (*copy = now) : now;
}

int gettimeofday(struct timeval *now, void *zone) {
    int status = REAL(gettimeofday)(now, zone);
    now->tv_sec += step();
    return status;
}

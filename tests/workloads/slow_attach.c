// Stands in for CUPTI's first attach. Preloaded, it sleeps for ATTACH_MS once, right after libkineto
// has made the file of a trace. With ATTACH_RANK set, only the process with that RANK sleeps.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static FILE *open_and_attach(const char *function, const char *path, const char *mode) {
    static int is_attached;
    FILE *(*real)(const char *, const char *) = dlsym(RTLD_NEXT, function);
    FILE *file = real(path, mode);
    const char *slow_rank = getenv("ATTACH_RANK"), *rank = getenv("RANK");
    int is_slow = !slow_rank || (rank && strcmp(slow_rank, rank) == 0);
    if (is_slow && !is_attached && strstr(path, "gputrace-") && strstr(path, ".tmp")) {
        is_attached = 1;
        usleep(atoi(getenv("ATTACH_MS")) * 1000);
    }
    return file;
}

FILE *fopen(const char *path, const char *mode) { return open_and_attach("fopen", path, mode); }
FILE *fopen64(const char *path, const char *mode) { return open_and_attach("fopen64", path, mode); }

#define _GNU_SOURCE
#include "nvidia_scenario.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define MAX_FACTS 4096
static struct fact { device owner; char *key, *value; } facts[MAX_FACTS];
static int fact_count;

static int by_name(const void *one, const void *other) {
    const struct fact *a = one, *b = other;
    return a->owner != b->owner ? a->owner - b->owner : strcmp(a->key, b->key);
}

static const struct fact *find(device d, const char *key) {
    const struct fact *f = bsearch(&(struct fact){d, (char *)key}, facts, fact_count, sizeof *facts, by_name);
    while (f && f > facts && !by_name(f, f - 1))
        f--;
    return f;
}

void read_scenario(void) {
    Dl_info self;
    char host[256] = "", path[8192];
    const char *node = getenv("SLURMD_NODENAME");
    dladdr(&fact_count, &self);
    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = 0;
    snprintf(path, sizeof path, "%s.gpus.%s", self.dli_fname, node ? node : host);
    if (access(path, F_OK))
        snprintf(path, sizeof path, "%s.gpus", self.dli_fname);
    FILE *file = fopen(path, "r");
    struct fact *f = facts;
    while (fscanf(file, "%ld %ms %m[^\n]", &f->owner, &f->key, &f->value) == 3)
        if (++f == facts + MAX_FACTS)
            abort();
    fact_count = f - facts;
    qsort(facts, fact_count, sizeof *facts, by_name); /* so that the simulation itself costs little */
    fclose(file);
}

long double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec + t.tv_nsec / 1e9L;
}

const char *text(device d, const char *key) {
    const struct fact *f = find(d, key);
    return f ? f->value : NULL;
}

int64_t number(device d, const char *key) { return text(d, key) ? atoll(text(d, key)) : 0; }

struct load { double is_ramp, low, high, period, duty, origin; };

static struct load load_of(device d, const char *key) {
    struct load l;
    sscanf(text(d, key), "%lf %lf %lf %lf %lf %lf", &l.is_ramp, &l.low, &l.high, &l.period, &l.duty, &l.origin);
    return l;
}

/* With STEADY_UNTIL, a square load stays at its mean until the time in that file, which may be written later. */
static struct load at_time(struct load l, long double t) {
    const char *path = getenv("STEADY_UNTIL");
    if (!path) return l;
    long double until = INFINITY;
    FILE *file = fopen(path, "r");
    if (file && fscanf(file, "%Lf", &until) != 1) until = INFINITY;
    if (file) fclose(file);
    if (t < until) l.low = l.high = l.low + (l.high - l.low) * l.duty;
    return l;
}

long double level(device d, const char *load) {
    struct load l = at_time(load_of(d, load), now());
    long double cycles = (now() - l.origin) / l.period, part = cycles - floorl(cycles);
    return l.low + (l.high - l.low) * (l.is_ramp ? part : part < l.duty);
}

static long double integral(struct load l, long double t) {
    l = at_time(l, t);
    long double cycles = (t - l.origin) / l.period, whole = floorl(cycles), part = cycles - whole;
    long double raised = l.is_ramp ? (whole + part * part) / 2 : whole * l.duty + fminl(part, l.duty);
    return l.period * (l.low * cycles + (l.high - l.low) * raised);
}

long double total_at(device d, const char *load, long double time) {
    return integral(load_of(d, load), time) - integral(load_of(d, load), number(0, "loaded"));
}

long double total(device d, const char *load) { return total_at(d, load, now()); }

int has_fault(device d, const char *kind) {
    for (const struct fact *f = find(GPU_OF(d), kind); f && f < facts + fact_count; f++)
        if (f->owner == GPU_OF(d) && !strcmp(f->key, kind)) {
            char *rest;
            double start = strtod(f->value, &rest), end = strtod(rest, &rest);
            if (start <= now() && now() < end && !access(rest + 1, F_OK))
                return 1;
        }
    return 0;
}

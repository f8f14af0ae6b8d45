#define _GNU_SOURCE
#include "gpu_scenario.h"

#include <dlfcn.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

struct gpu gpus[MAX_GPUS];
int gpu_count;

static FILE *open_scenario(void) {
    Dl_info self;
    char host[TEXT] = "", path[8192];
    const char *node = getenv("SLURMD_NODENAME");
    dladdr(&gpu_count, &self);
    gethostname(host, sizeof host - 1);
    host[strcspn(host, ".")] = 0;
    snprintf(path, sizeof path, "%s.gpus.%s", self.dli_fname, node ? node : host);
    FILE *file = fopen(path, "r");
    snprintf(path, sizeof path, "%s.gpus", self.dli_fname);
    return file ? file : fopen(path, "r");
}

static void require(int condition) {
    if (!condition) {
        fputs("the simulated GPUs' scenario is unreadable or too large\n", stderr);
        abort();
    }
}

void read_scenario(void) {
    FILE *file = open_scenario();
    require(file && fscanf(file, "%d", &gpu_count) == 1 && gpu_count <= MAX_GPUS);
    for (struct gpu *g = gpus; g < gpus + gpu_count; g++) {
        require(fscanf(file, " %255[^\n] %255s %255s %4095s %d %d %lu %lf %d", g->model, g->uuid, g->generation,
                       g->unsupported, &g->index, &g->bus, &g->memory_total, &g->driver_loaded,
                       &g->fault_count) == 9 && g->fault_count <= MAX_FAULTS);
        for (struct load *l = g->loads; l < g->loads + LOADS; l++)
            require(fscanf(file, "%d %lf %lf %lf %lf %lf", &l->is_ramp, &l->low, &l->high, &l->period, &l->duty,
                           &l->origin) == 6);
        for (struct fault *f = g->faults; f < g->faults + g->fault_count; f++)
            require(fscanf(file, "%255s %lf %lf %4095[^\n]", f->kind, &f->start, &f->end, f->trigger_file) == 4);
        require(fscanf(file, "%4095s", g->traits) == 1);
    }
    fclose(file);
}

static long double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_REALTIME, &t);
    return t.tv_sec + t.tv_nsec / 1e9L;
}

uint64_t value_now(const struct gpu *gpu, int load) {
    const struct load *l = &gpu->loads[load];
    if (load == UTILIZATION && has_fault(gpu, "rest")) return 0;
    long double cycles = (now() - l->origin) / l->period, part = cycles - floorl(cycles);
    return llroundl(l->low + (l->high - l->low) * (l->is_ramp ? part : part < l->duty));
}

static long double integral(const struct load *l, long double t) {
    long double cycles = (t - l->origin) / l->period, whole = floorl(cycles), part = cycles - whole;
    long double raised = l->is_ramp ? (whole + part * part) / 2 : whole * l->duty + fminl(part, l->duty);
    return l->period * (l->low * cycles + (l->high - l->low) * raised);
}

/* When the fault began, or 0 if it is not in force. One without a start begins when it is first looked for. */
static long double fault_since(const struct gpu *gpu, const char *kind) {
    for (struct fault *f = gpus[gpu - gpus].faults; f < gpu->faults + gpu->fault_count; f++)
        if (!strcmp(f->kind, kind) && f->start <= now() && now() < f->end && !access(f->trigger_file, F_OK)) {
            if (!f->first_seen) f->first_seen = f->start ? f->start : now();
            return f->first_seen;
        }
    return 0;
}

int has_fault(const struct gpu *gpu, const char *kind) { return fault_since(gpu, kind) != 0; }

long double joules_now(const struct gpu *gpu) {
    long double from = fault_since(gpu, "reset-energy") ?: gpu->driver_loaded;
    long double until = fault_since(gpu, "stuck-energy") ?: now();
    return fmaxl(integral(&gpu->loads[POWER], until) - integral(&gpu->loads[POWER], from), 0);
}

long double seconds_loaded(const struct gpu *gpu) { return now() - gpu->driver_loaded; }

double trait(const struct gpu *gpu, const char *name) {
    char key[TEXT];
    int length = snprintf(key, sizeof key, ",%s=", name);
    const char *found = strstr(gpu->traits, key);
    return found ? atof(found + length) : -1;
}

int is_unsupported(const struct gpu *gpu, const char *function) {
    char entry[TEXT];
    snprintf(entry, sizeof entry, ",%s,", function);
    return strstr(gpu->unsupported, entry) != NULL;
}

void hang_or_crash_if_due(const struct gpu *gpu) {
    while (has_fault(gpu, "hang"))
        usleep(10000);
    if (has_fault(gpu, "segfault")) {
        prctl(PR_SET_DUMPABLE, 0); /* leave no core file */
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
}

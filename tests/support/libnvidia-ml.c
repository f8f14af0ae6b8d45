/* As much of NVML as omnistat-lite calls. A symbol that is missing here is missing as from an old driver. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "nvidia_scenario.h"

enum { OK, INVALID = 2, UNSUPPORTED, NO_PERMISSION, NOT_FOUND = 6, TOO_SMALL, NO_DRIVER = 9, LOST = 15,
       MISMATCH = 18, WRONG_VERSION = 25, UNKNOWN = 999 };

/* What a call may be made on. Under MIG, a parent refuses what belongs to its slices. */
enum { WHOLE = 1, PARENT = 2, SLICE = 4, GPU = WHOLE | PARENT, ANY = GPU | SLICE, MEASURES = 8 };

/* CPU microseconds that each call took on an H200 under driver 580. Any other measuring call took some 35. */
static const struct { const char *function; int microseconds; } costs[] = {
    {"TotalEnergyConsumption", 4170}, {"ProcessUtilization", 2510 / 2}, /* the binding makes two calls of it */
    {"PcieThroughput", 1000},         {"RunningProcesses_v2", 240 / 2}, /* and of this, if any runs */
    {"SampleGet", 170},               {"MemoryInfo", 76},
    {"FieldValues", 0}, /* by the field */
};
#define CHEAP_CALL 35
#define CHEAP_FIELD 95

static long thread_microseconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1000000 + t.tv_nsec / 1000;
}

/* Spend that much CPU time, and enter it in the file "ledger" for tests to add up. */
static void charge(device d, const char *function, int microseconds) {
    static FILE *ledger;
    for (long until = thread_microseconds() + microseconds; thread_microseconds() < until;)
        continue;
    if (text(0, "ledger") && (ledger || (ledger = fopen(text(0, "ledger"), "a")))) {
        fprintf(ledger, "%.3Lf %ld %s %d\n", now(), d, function, microseconds);
        fflush(ledger);
    }
}

static int cost_of(const char *function) {
    for (unsigned i = 0; i < sizeof costs / sizeof *costs; i++)
        if (strstr(function, costs[i].function))
            return costs[i].microseconds;
    return CHEAP_CALL;
}

static int refusal(device d, const char *function, int scope) {
    static int woken;
    int kind = IS_SLICE(d) ? SLICE : number(d, "mig") ? PARENT : WHOLE;
    if (!text(d, "uuid"))
        return INVALID;
    if (has_fault(d, "lost"))
        return LOST;
    if (text(GPU_OF(d), function))
        return UNSUPPORTED;
    if (!(scope & kind))
        return kind == PARENT && scope & SLICE ? NO_PERMISSION : UNSUPPORTED;
    if (!(scope & MEASURES))
        return OK;
    charge(d, function, cost_of(function));
    if (getenv("SLOW_FIRST_ANSWER") && strstr(function, "PowerUsage") && !woken++)
        usleep(400000);
    while (has_fault(d, "hang"))
        usleep(10000);
    if (has_fault(d, "segfault")) {
        prctl(PR_SET_DUMPABLE, 0); /* leave no core file */
        signal(SIGSEGV, SIG_DFL);
        raise(SIGSEGV);
    }
    return has_fault(d, "error") ? UNKNOWN : OK;
}

#define CHECK(scope) do { int status = refusal(d, __func__, scope); if (status) return status; } while (0)
#define ANSWER(scope, value) { CHECK(scope); *out = (value); return OK; }
#define SAY(scope, ...) { CHECK(scope); snprintf(out, size, __VA_ARGS__); return OK; }

static uint64_t marked(device d, uint64_t value) { return has_fault(d, "no-value") ? UINT64_MAX : value; }
static uint64_t gauge(device d, const char *load, int scale) { return marked(d, llroundl(level(d, load) * scale)); }
static uint64_t counter(device d, const char *load, int scale) { return marked(d, total(d, load) * scale); }

/* Starting, and which GPU is which */

int nvmlInitWithFlags(unsigned flags) {
    read_scenario();
    return has_fault(100, "no-driver") ? NO_DRIVER : has_fault(100, "mismatch") ? MISMATCH : OK;
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) {
    snprintf(out, size, OLD_DRIVER ? "470.256.02" : "580.65.06");
    return OK;
}

int nvmlDeviceGetCount_v2(unsigned *out) {
    *out = number(0, "count");
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *out) {
    device d = 100 * (index + 1);
    const char *file = text(d, "device_file");
    if (has_fault(d, "no-permission") || (file && open(file, O_RDWR) < 0 && errno == EPERM))
        return NO_PERMISSION;
    ANSWER(GPU, d)
}

int nvmlDeviceGetUUID(device d, char *out, unsigned size) SAY(ANY, "%s", text(d, "uuid"))
int nvmlDeviceGetVbiosVersion(device d, char *out, unsigned size) SAY(GPU, "96.00.00.00.01")

int nvmlDeviceGetName(device d, char *out, unsigned size) {
    if (IS_SLICE(d))
        SAY(SLICE, "%s MIG %ldg", text(GPU_OF(d), "model"), number(d, "sevenths"))
    SAY(GPU, "%s", text(d, "model"))
}

struct pci { char legacy[16]; unsigned domain, bus, device, id, subsystem; char address[32]; };
int nvmlDeviceGetPciInfo_v3(device d, struct pci *out) ANSWER(GPU, (struct pci){.bus = number(d, "bus")})

int nvmlDeviceGetCudaComputeCapability(device d, int *out, int *minor) {
    *minor = 0;
    ANSWER(GPU, number(d, "hopper") ? 9 : 8)
}

/* MIG */

int nvmlDeviceGetMigMode(device d, unsigned *out, unsigned *pending) ANSWER(GPU, *pending = number(d, "mig") > 0)
int nvmlDeviceGetMaxMigDeviceCount(device d, unsigned *out) ANSWER(GPU, 7)

int nvmlDeviceGetMigDeviceHandleByIndex(device d, unsigned index, device *out) {
    if (index >= number(d, "mig") || number(d + index + 1, "hidden"))
        return NOT_FOUND;
    ANSWER(PARENT, d + index + 1)
}

struct attributes { unsigned multiprocessors, engines[5], gpu_slices, compute_slices; uint64_t mebibytes; };
int nvmlDeviceGetAttributes_v2(device d, struct attributes *out) {
    unsigned size = number(d, "sevenths"), each = number(GPU_OF(d), "multiprocessors") / 7;
    ANSWER(SLICE, ((struct attributes){size * each, {0}, size + number(d, "split"), size, number(d, "memory_total") >> 20}))
}

/* Measurements */

struct rates { unsigned gpu, memory; };
int nvmlDeviceGetUtilizationRates(device d, struct rates *out)
    ANSWER(WHOLE | MEASURES, ((struct rates){gauge(d, "utilization", 1), gauge(d, "memory_busy", 1)}))

struct memory { uint64_t total, free, used; };
int nvmlDeviceGetMemoryInfo(device d, struct memory *out) {
    CHECK(WHOLE | SLICE | MEASURES);
    uint64_t all = number(d, "memory_total"), used = gauge(d, "memory", 1) + number(0, "reserved");
    *out = (struct memory){marked(d, all), all - used, marked(d, used)};
    return OK;
}

int nvmlDeviceGetPowerUsage(device d, unsigned *out) ANSWER(GPU | MEASURES, gauge(d, "power", 1000))
int nvmlDeviceGetEnforcedPowerLimit(device d, unsigned *out) ANSWER(GPU | MEASURES, gauge(d, "power_cap", 1000))
int nvmlDeviceGetTotalEnergyConsumption(device d, uint64_t *out)
    ANSWER(GPU | MEASURES, has_fault(d, "stuck-energy") ? 123456789 : counter(d, "power", 1000))
int nvmlDeviceGetTemperature(device d, int sensor, unsigned *out) ANSWER(GPU | MEASURES, gauge(d, "temperature", 1))
int nvmlDeviceGetClockInfo(device d, int kind, unsigned *out)
    ANSWER(GPU | MEASURES, gauge(d, kind == 2 ? "memory_clock" : "clock", 1))
int nvmlDeviceGetCurrentClocksThrottleReasons(device d, uint64_t *out)
    ANSWER(GPU | MEASURES, gauge(d, "clock_events", 1))
int nvmlDeviceGetDecoderUtilization(device d, unsigned *out, unsigned *period)
    ANSWER(WHOLE | MEASURES, gauge(d, "decoder", 1))
int nvmlDeviceGetEncoderUtilization(device d, unsigned *out, unsigned *period)
    ANSWER(WHOLE | MEASURES, gauge(d, "encoder", 1))
int nvmlDeviceGetTotalEccErrors(device d, int uncorrected, int aggregate, uint64_t *out)
    ANSWER(GPU | MEASURES, counter(d, uncorrected ? "ecc_uncorrected" : "ecc_corrected", 1))

int nvmlDeviceGetCurrPcieLinkWidth(device d, unsigned *out) ANSWER(GPU | MEASURES, gauge(d, "pcie_lanes", 1))
int nvmlDeviceGetMaxPcieLinkWidth(device d, unsigned *out) ANSWER(GPU | MEASURES, marked(d, 16))
int nvmlDeviceGetPcieReplayCounter(device d, unsigned *out) ANSWER(GPU | MEASURES, counter(d, "pcie_replays", 1))

int nvmlDeviceGetPcieThroughput(device d, int receiving, unsigned *out) {
    usleep(20000);
    ANSWER(GPU | MEASURES, gauge(d, receiving ? "pcie_rx" : "pcie_tx", 1))
}

struct field { unsigned id, scope; int64_t time, latency; int type, status; uint64_t value; };
int nvmlDeviceGetFieldValues(device d, int count, struct field *fields) {
    CHECK(GPU | MEASURES);
    charge(d, __func__, count * CHEAP_FIELD);
    for (struct field *f = fields; f < fields + count; f++) {
        f->type = f->id == 82 ? 1 : 3;
        f->status = OK;
        if (f->id == 82)
            f->value = gauge(d, "memory_temperature", 1);
        else if ((f->id == 138 || f->id == 139) && f->scope == UINT32_MAX && !number(d, "mig"))
            f->value = counter(d, f->id == 138 ? "nvlink_tx" : "nvlink_rx", 1);
        else
            f->status = UNSUPPORTED;
    }
    return OK;
}

/* Processes */

#define MAX_PROCESSES 512
struct process { unsigned pid, use, lifetime_use, running; int64_t memory, peak; double started; };

static unsigned read_list(device d, const char *key, struct process *all, int ended_too) {
    FILE *file = text(d, key) ? fopen(text(d, key), "r") : NULL;
    unsigned count = 0;
    char line[256];
    while (file && count < MAX_PROCESSES && fgets(line, sizeof line, file)) {
        struct process p = {.running = 1, .peak = -1, .lifetime_use = UINT32_MAX};
        if (sscanf(line, "%u %ld %u %ld %u %lf %u", &p.pid, &p.memory, &p.use, &p.peak, &p.lifetime_use,
                   &p.started, &p.running) >= 3 && (p.running || ended_too))
            all[count++] = p;
    }
    if (file)
        fclose(file);
    return count;
}

#define read_processes(d, all, ended_too) read_list(d, "processes", all, ended_too)

struct entry { unsigned pid; uint64_t memory; unsigned gpu_instance, compute_instance; };
static int list_running(device d, const char *key, unsigned *count, char *out) {
    if (has_fault(d, "process-error"))
        return UNKNOWN;
    struct process all[MAX_PROCESSES];
    unsigned room = *count, stride = sizeof(struct entry) + (has_fault(d, "process-layout") ? 8 : 0);
    if ((*count = read_list(d, key, all, 0)) > room)
        return TOO_SMALL;
    for (unsigned i = 0; i < *count; i++)
        *(struct entry *)(out + i * stride) = (struct entry){all[i].pid, all[i].memory, -1, -1};
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v2(device d, unsigned *count, char *out) {
    CHECK(WHOLE | SLICE | MEASURES);
    return list_running(d, "processes", count, out);
}

int nvmlDeviceGetGraphicsRunningProcesses_v2(device d, unsigned *count, char *out) {
    CHECK(WHOLE | SLICE | MEASURES);
    return list_running(d, "graphics_processes", count, out);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v2(device d, unsigned *count, char *out) {
    CHECK(WHOLE | SLICE | MEASURES);
    return list_running(d, "mps_processes", count, out);
}

struct use { unsigned pid; uint64_t time; unsigned compute, memory, encoder, decoder; };
int nvmlDeviceGetProcessUtilization(device d, struct use *out, unsigned *count, uint64_t since) {
    CHECK(WHOLE | MEASURES);
    struct process all[MAX_PROCESSES];
    unsigned room = *count, listed = read_processes(d, all, 0), shift = has_fault(d, "host-pids") ? 70000 : 0;
    *count = 0;
    for (struct process *p = all; p < all + listed; p++)
        if (p->use && ++*count <= room)
            out[*count - 1] = (struct use){p->pid + shift, now() * 1e6, p->use};
    return !*count ? NOT_FOUND : *count > room ? TOO_SMALL : OK;
}

int nvmlDeviceGetAccountingMode(device d, int *out) ANSWER(WHOLE | MEASURES, number(d, "accounting"))
int nvmlDeviceGetAccountingBufferSize(device d, unsigned *out) ANSWER(WHOLE, MAX_PROCESSES)

int nvmlDeviceGetAccountingPids(device d, unsigned *count, unsigned *out) {
    CHECK(WHOLE | MEASURES);
    struct process all[MAX_PROCESSES];
    *count = read_processes(d, all, 1);
    for (unsigned i = 0; i < *count; i++)
        out[i] = all[i].pid;
    return number(d, "accounting") ? OK : UNSUPPORTED;
}

struct record { unsigned use, memory_use; uint64_t peak, milliseconds, started; unsigned running; };
int nvmlDeviceGetAccountingStats(device d, unsigned pid, struct record *out) {
    struct process all[MAX_PROCESSES];
    for (struct process *p = all + read_processes(d, all, 1); p-- > all;)
        if (p->pid == pid)
            ANSWER(WHOLE | MEASURES, ((struct record){p->lifetime_use, 0, p->peak, 0, p->started * 1e6, p->running}))
    return NOT_FOUND;
}

#if !OLD_DRIVER

int nvmlDeviceGetComputeRunningProcesses_v3(device d, unsigned *count, char *out) {
    return nvmlDeviceGetComputeRunningProcesses_v2(d, count, out);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(device d, unsigned *count, char *out) {
    return nvmlDeviceGetGraphicsRunningProcesses_v2(d, count, out);
}

int nvmlDeviceGetCurrentClocksEventReasons(device d, uint64_t *out)
    ANSWER(GPU | MEASURES, gauge(d, "clock_events", 1))
int nvmlDeviceGetNumGpuCores(device d, unsigned *out)
    ANSWER(GPU, number(d, "multiprocessors") * (number(d, "hopper") ? 128 : 64))

struct temperature { unsigned version, sensor; int celsius; };
int nvmlDeviceGetTemperatureV(device d, struct temperature *answer) {
    int *out = &answer->celsius;
    ANSWER(GPU | MEASURES, gauge(d, "temperature", 1))
}

struct memory_v2 { unsigned version; uint64_t total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(device d, struct memory_v2 *out) {
    CHECK(WHOLE | SLICE | MEASURES);
    if (out->version != (2 << 24 | sizeof *out))
        return WRONG_VERSION;
    uint64_t all = number(d, "memory_total"), reserved = number(0, "reserved"), used = gauge(d, "memory", 1);
    *out = (struct memory_v2){out->version, marked(d, all), reserved, all - reserved - used, used};
    return OK;
}

/* GPM */

/* By NVML's metric id */
#define IDS 22
static const char *const counters[IDS] = {[2] = "busy_multiprocessors", [3] = "warps", [5] = "tensor",
                                          [10] = "bandwidth", [11] = "fp64", [12] = "fp32", [13] = "fp16",
                                          [20] = "pcie_tx", [21] = "pcie_rx"};
int samples_held, samples_taken; /* for tests to look at */

struct sample { device owner; long double time, totals[IDS]; };
struct support { unsigned version, supported; };
struct metric { unsigned id, status; double value; char *names[3]; };
struct query { unsigned version, count; struct sample *older, *newer; struct metric metrics[]; };

int nvmlGpmQueryDeviceSupport(device d, struct support *out) ANSWER(GPU, ((struct support){1, number(d, "hopper")}))
int nvmlGpmSampleAlloc(struct sample **out) { return samples_held++, (*out = calloc(1, sizeof **out)) ? OK : UNKNOWN; }
int nvmlGpmSampleFree(struct sample *sample) { return samples_held--, sample->time = 0, free(sample), OK; }

static int take_sample(device d, struct sample *out) {
    *out = (struct sample){d, now()};
    for (int id = 0; id < IDS; id++)
        if (counters[id] && text(d, counters[id]))
            out->totals[id] = has_fault(d, "no-value") ? NAN : total_at(d, counters[id], out->time);
    samples_taken++;
    return number(GPU_OF(d), "hopper") ? OK : UNSUPPORTED;
}

int nvmlGpmSampleGet(device d, struct sample *out) {
    CHECK(WHOLE | MEASURES);
    return take_sample(d, out);
}

/* An instance's id is not its slice's place. */
int nvmlDeviceGetGpuInstanceId(device d, unsigned *out) ANSWER(SLICE, 20 - d % 100)

int nvmlGpmMigSampleGet(device d, unsigned instance, struct sample *out) {
    CHECK(PARENT | MEASURES);
    return instance < 20 && text(d + 20 - instance, "uuid") ? take_sample(d + 20 - instance, out) : INVALID;
}

int nvmlGpmMetricsGet(struct query *q) {
    long double seconds = q->newer->time - q->older->time;
    if (q->version != 1 || !q->older->time || seconds <= 0.1 || q->older->owner != q->newer->owner)
        return INVALID;
    for (struct metric *m = q->metrics; m < q->metrics + q->count; m++) {
        m->status = m->id < IDS && counters[m->id] && text(q->newer->owner, counters[m->id]) ? OK : UNSUPPORTED;
        m->value = m->status ? 0 : (q->newer->totals[m->id] - q->older->totals[m->id]) / seconds / (m->id < 20 ? 1 : 1024);
    }
    return OK;
}

#endif

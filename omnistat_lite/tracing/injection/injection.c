/* Starts CUPTI, reads its records, and runs the one thread that flushes and sends.

   The application's own threads only ever allocate a buffer here. Tracing is never switched off, and CUPTI
   is never shut down, since both go wrong with CUDA graphs. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "injection.h"

#define PERIOD_NS (SECOND_NS / 2)
#define EXIT_SECONDS 3
#define EXIT_PATIENCE_MS 500
#define MESSAGE_BYTES 65536
#define SMALLEST_BUFFER (32 << 10)
#define RECORD_BYTES 256
#define BUFFER_DOUBLINGS 12
#define LENT_BYTES_A_DOUBLING (256 << 10)
#define MOST_LENT_BYTES (32 << 20)
#define CLOCK_SLACK_NS (60 * SECOND_NS)

/* From cupti_activity.h. The tests hold these against the headers of CUDA 12 and 13. */
enum { MEMCPY = 1, MEMSET = 2, CONCURRENT_KERNEL = 10, PEER_MEMCPY = 22 };
enum { COPY_KIND_AT = 4, SOURCE_AT = 5, TARGET_AT = 6, START_AT = 16, END_AT = 24 };
enum { COPY_DEVICE_AT = 32, KERNEL_DEVICE_AT = 40, NAME_AT = 104 };
enum { TO_DEVICE = 1, TO_HOST = 2, TO_ARRAY = 3, ARRAY_TO_HOST = 4, HOST_TO_HOST = 9, TO_PEER = 10 };
enum { PAGEABLE = 1, PINNED = 2, FORCED = 1, INVALID_OPERATION = 7 };
enum { FIRST_VERSION_TO_TAKE_A_REFUSAL = 27, FIRST_UNKNOWN_VERSION = 140000 };

static int (*flush_all)(uint32_t);
static int (*next_record)(uint8_t *, size_t, uint8_t **);
static int (*count_dropped)(void *, uint32_t, size_t *);

static pthread_mutex_t sums_lock = PTHREAD_MUTEX_INITIALIZER, wake_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake_signal;
static pthread_t thread;
static bool exiting, overdrawn; /* under wake_lock */
static bool may_refuse, may_be_shut_down;
static pid_t owner;
static uint64_t began_ns;
static atomic_size_t lent_bytes;
static atomic_uint recent_requests;
static atomic_bool called_back; /* since the last flush began */
static char refusal[200];

static uint64_t now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec;
}

static struct timespec in(uint64_t ns, clockid_t clock) {
    ns += now_ns(clock);
    return (struct timespec){(time_t)(ns / SECOND_NS), (long)(ns % SECOND_NS)};
}

/* Not through stdio, whose buffers a child inherits at a fork, and prints again when it exits. */
static void warn(const char *what, const char *why) {
    char line[2 * sizeof refusal];
    int length = snprintf(line, sizeof line, "omnistat-lite: warning: %s: %s\n", what, why);
    if (write(STDERR_FILENO, line, (size_t)length) < 0) return;
}

static void wake_thread(bool *reason) {
    pthread_mutex_lock(&wake_lock);
    *reason = true;
    pthread_cond_signal(&wake_signal);
    pthread_mutex_unlock(&wake_lock);
}

static bool has_surplus(void) { return !may_refuse && atomic_load(&lent_bytes) > MOST_LENT_BYTES; }

/* CUPTI keeps a buffer while any record in it is unfinished. So a buffer takes few records while records are few.

   CUPTI before 12.9 crashes if it gets no buffer. It gets one beyond the limit too, and the thread calls them in. */
static void lend_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    size_t doublings = atomic_fetch_add(&recent_requests, 1) + atomic_load(&lent_bytes) / LENT_BYTES_A_DOUBLING;
    size_t records = (size_t)1 << (doublings < BUFFER_DOUBLINGS ? doublings : BUFFER_DOUBLINGS);
    size_t bytes = records * RECORD_BYTES > SMALLEST_BUFFER ? records * RECORD_BYTES : SMALLEST_BUFFER;
    *buffer = may_refuse && atomic_load(&lent_bytes) + bytes > MOST_LENT_BYTES ? NULL : malloc(bytes);
    if (!*buffer && !may_refuse) *buffer = malloc(bytes = SMALLEST_BUFFER);
    *size = *buffer ? bytes : 0;
    *most_records = records;
    atomic_fetch_add(&lent_bytes, *size);
    atomic_store(&called_back, true);
    if (has_surplus() && getpid() == owner) wake_thread(&overdrawn);
}

static bool is_collective(const char *name) {
    if (!strncmp(name, "_Z", 2)) name += 2 + strspn(name + 2, "0123456789");
    return !strncmp(name, "nccl", 4) || !strncmp(name, "msccl", 5);
}

static const char *copy_name(const uint8_t *record) {
    static const char *const NAMES[2][3] = {
        {"host to GPU", "pageable host to GPU", "pinned host to GPU"},
        {"GPU to host", "GPU to pageable host", "GPU to pinned host"},
    };
    uint8_t kind = record[COPY_KIND_AT];
    bool inward = kind == TO_DEVICE || kind == TO_ARRAY;
    if (inward || kind == TO_HOST || kind == ARRAY_TO_HOST) {
        uint8_t memory = record[inward ? SOURCE_AT : TARGET_AT];
        return NAMES[!inward][memory == PAGEABLE || memory == PINNED ? memory : 0];
    }
    return kind == TO_PEER ? "GPU to GPU" : kind == HOST_TO_HOST ? "within main memory" : "within the GPU";
}

static void take_record(const uint8_t *record, uint64_t latest_ns) {
    uint32_t type, gpu;
    Span span;
    const char *name = "memory set";
    memcpy(&type, record, sizeof type);
    if (type != CONCURRENT_KERNEL && type != MEMCPY && type != PEER_MEMCPY && type != MEMSET) return;
    memcpy(&span.start, record + START_AT, sizeof span.start);
    memcpy(&span.end, record + END_AT, sizeof span.end);
    memcpy(&gpu, record + (type == CONCURRENT_KERNEL ? KERNEL_DEVICE_AT : COPY_DEVICE_AT), sizeof gpu);
    if (span.start + CLOCK_SLACK_NS < began_ns || span.start > span.end || span.end > latest_ns || gpu >= MAX_GPUS) {
        sums_drop(1);
    } else if (type == CONCURRENT_KERNEL) {
        memcpy(&name, record + NAME_AT, sizeof name);
        name = name && *name ? name : "unnamed kernel";
        sums_add(is_collective(name) ? COLLECTIVE : KERNEL, gpu, name, span);
    } else {
        sums_add(COPY, gpu, type == MEMSET ? name : copy_name(record), span);
    }
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t valid_bytes) {
    /* In a forked child the lock may be held by a thread that is not there. */
    if (getpid() != owner) return;
    atomic_store(&called_back, true);
    size_t dropped = 0;
    uint64_t latest_ns = now_ns(CLOCK_REALTIME) + CLOCK_SLACK_NS;
    count_dropped(context, stream, &dropped);
    pthread_mutex_lock(&sums_lock);
    /* A surplus is only counted, which is quick enough to catch up with any program. */
    bool surplus = has_surplus();
    for (uint8_t *record = NULL; buffer && !next_record(buffer, valid_bytes, &record);) {
        if (surplus)
            dropped++;
        else
            take_record(record, latest_ns);
    }
    sums_settle();
    sums_drop(dropped);
    pthread_mutex_unlock(&sums_lock);
    free(buffer);
    atomic_fetch_sub(&lent_bytes, size);
}

/* Starts a message with the UUID of each GPU, in the order in which records number them. */
static size_t write_heading(char *message) {
    static char uuids[MAX_GPUS * 33 + 1];
    int (*get_uuid)(unsigned char *, int) = *uuids ? NULL : driver_function("cuDeviceGetUuid_v2");
    unsigned char uuid[16];
    for (int gpu = 0, used = 0; get_uuid && gpu < MAX_GPUS && !get_uuid(uuid, gpu); gpu++) {
        uuids[used++] = ' ';
        for (int i = 0; i < 16; i++) used += sprintf(uuids + used, "%02x", uuid[i]);
    }
    return (size_t)sprintf(message, "kernels%s\n", uuids);
}

/* Returns false if some are left. */
static bool send_sums(const char *note, int patience_ms) {
    static char message[MESSAGE_BYTES];
    size_t heading = write_heading(message), sent = 0;
    do {
        pthread_mutex_lock(&sums_lock);
        outbox_remove(sent);
        if (note && !sent) sums_note(note);
        if (!sent || patience_ms) sums_to_outbox();
        sent = outbox_peek(message + heading, sizeof message - heading);
        pthread_mutex_unlock(&sums_lock);
    } while (sent && send_message(message, heading + sent, patience_ms));
    return !sent;
}

static bool wait_for_exit(void) {
    struct timespec deadline = in(PERIOD_NS, CLOCK_MONOTONIC);
    pthread_mutex_lock(&wake_lock);
    while (!exiting && !overdrawn && !pthread_cond_timedwait(&wake_signal, &wake_lock, &deadline)) continue;
    bool due = exiting;
    overdrawn = false;
    pthread_mutex_unlock(&wake_lock);
    return due;
}

/* Returns false on proof that another tool has put its callbacks in place of ours, or has shut CUPTI down. */
static bool flush(uint32_t flag) {
    if (!atomic_load(&lent_bytes)) return true;
    atomic_store(&called_back, false);
    int status = flush_all(flag);
    bool unanswered = !status && flag == FORCED && !atomic_load(&called_back) && atomic_load(&lent_bytes);
    return !unanswered && status != INVALID_OPERATION;
}

/* CUPTI does not tell when another tool takes it over, and a flush then harms that tool. It only stops calling us,
   as it also does during a long kernel. So each flush waits for a call, which shows that CUPTI is still ours. */
static bool flush_if_safe(void) {
    if (!atomic_load(&called_back)) return true;
    if (has_surplus()) return flush(FORCED);
    return may_be_shut_down || flush(0);
}

static void *run(void *unused) {
    pthread_setname_np(pthread_self(), "omnistat-trace");
    if (*refusal) {
        warn("the command runs untraced", refusal);
        send_sums(refusal, 0);
        return unused;
    }
    bool ours = true;
    while (ours && !wait_for_exit()) {
        atomic_store(&recent_requests, 0);
        ours = flush_if_safe();
        send_sums(NULL, 0);
    }
    ours = ours && flush(FORCED);
    const char *note = "the trace ends early, where another tool such as torch.profiler took CUPTI over";
    if (!send_sums(ours ? NULL : note, EXIT_PATIENCE_MS)) warn("the trace ends early", "the collector did not answer");
    return unused;
}

/* The last flush is the thread's too, so that an exit waits only for a moment, whatever CUPTI does. */
static void finish(void) {
    if (getpid() != owner) return;
    wake_thread(&exiting);
    struct timespec deadline = in(EXIT_SECONDS * SECOND_NS, CLOCK_REALTIME);
    if (pthread_timedjoin_np(thread, NULL, &deadline)) pthread_detach(thread);
}

/* Returns why it did not start, or NULL. */
static const char *start_cupti(void) {
    static char reason[sizeof refusal];
    if (getenv("NSYS_PROFILING_SESSION_ID") || getenv("NV_NSIGHT_INJECTION_PORT_BASE"))
        return "Nsight is profiling it, and CUPTI serves one tool at a time";
    void *cupti = find_cupti();
    if (!cupti) return "no libcupti was found. Put its folder in LD_LIBRARY_PATH, or set CUDA_HOME";
    int (*get_version)(uint32_t *) = dlsym(cupti, "cuptiGetVersion");
    int (*set_callbacks)(void *, void *) = dlsym(cupti, "cuptiActivityRegisterCallbacks");
    int (*enable)(int) = dlsym(cupti, "cuptiActivityEnable");
    flush_all = dlsym(cupti, "cuptiActivityFlushAll");
    next_record = dlsym(cupti, "cuptiActivityGetNextRecord");
    count_dropped = dlsym(cupti, "cuptiActivityGetNumDroppedRecords");
    uint32_t version = 0;
    if (get_version) get_version(&version);
    if (!set_callbacks || !enable || !flush_all || !next_record || !count_dropped || version >= FIRST_UNKNOWN_VERSION)
        return "this release of CUPTI is not known. Those of CUDA 11.8 to 13 are";
    may_refuse = version >= FIRST_VERSION_TO_TAKE_A_REFUSAL;
    /* With this, torch.profiler shuts CUPTI down when it ends, which crashes a flush that is under way. */
    const char *teardown = getenv("TEARDOWN_CUPTI");
    may_be_shut_down = teardown && !strcmp(teardown, "1");
    int status = set_callbacks(lend_buffer, take_buffer);
    if (!status) status = enable(CONCURRENT_KERNEL);
    if (!status) status = enable(MEMCPY);
    if (!status) status = enable(PEER_MEMCPY);
    if (!status) status = enable(MEMSET);
    snprintf(reason, sizeof reason, "CUPTI failed with error %d. Check that it matches the driver", status);
    return status ? reason : NULL;
}

/* The driver calls this as CUDA starts. It returns 1 whatever happens, since the application must run. */
__attribute__((visibility("default"))) int InitializeInjection(void) {
    const char *address = getenv("OMNISTAT_TRACE_COLLECTOR");
    if (owner || !address || !sums_open()) return 1;
    owner = getpid();
    began_ns = now_ns(CLOCK_REALTIME);
    sender_open(address);
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(&wake_signal, &steady);
    const char *reason = start_cupti();
    if (reason) snprintf(refusal, sizeof refusal, "%s", reason);
    dlerror(); /* so that the application does not find our failed searches there */

    /* The thread must take none of the application's signals. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&thread, NULL, run, NULL)) atexit(finish);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return 1;
}

/* A simulated CUPTI. NVIDIA's own header lays out its records, and its calls do what that header says.
   Records go into two buffers by their stream, so they come back out of order, as real ones do.

   It also has the faults that PyTorch's developers report of the real one (pytorch/kineto, 1275 and 686): before
   version 27 it crashes when it is refused a buffer, and it crashes when it is shut down during a flush. */
#include <cupti_activity.h>
#include <cupti_version.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 Kernel;
#else
typedef CUpti_ActivityKernel9 Kernel;
#endif
typedef CUpti_ActivityMemcpy6 Copy;

typedef struct Buffer {
    uint8_t *bytes;
    size_t size, used, records, most_records;
    uint64_t finished_at;
    struct Buffer *next;
} Buffer;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, flushing = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static Buffer *buffers, *filling[2];
static char enabled[256];
static size_t dropped;
static _Atomic size_t held_bytes, flushes;

#ifndef VERSION
#define VERSION (getenv("CUPTI_VERSION") ? atoi(getenv("CUPTI_VERSION")) : CUPTI_API_VERSION)
#endif

CUptiResult cuptiGetVersion(uint32_t *version) {
    *version = VERSION;
    return CUPTI_SUCCESS;
}

size_t simulated_flushes(void) { return flushes; }
size_t simulated_held_bytes(void) { return held_bytes; }

CUptiResult cuptiFinalize(void) {
    if (pthread_mutex_trylock(&flushing)) raise(SIGSEGV);
    pthread_mutex_lock(&lock);
    request = NULL, complete = NULL;
    memset(enabled, 0, sizeof enabled);
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&flushing);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc one, CUpti_BuffersCallbackCompleteFunc two) {
    pthread_mutex_lock(&lock);
    request = one, complete = two;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    if (kind == CUPTI_ACTIVITY_KIND_KERNEL) abort(); /* it would make kernels run one at a time */
    enabled[kind] = 1;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *count) {
    pthread_mutex_lock(&lock);
    *count = dropped, dropped = 0;
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

static size_t size_of(CUpti_ActivityKind kind) {
    return kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(Kernel)
           : kind == CUPTI_ACTIVITY_KIND_MEMCPY          ? sizeof(Copy)
           : kind == CUPTI_ACTIVITY_KIND_MEMSET          ? sizeof(CUpti_ActivityMemset4)
                                                         : sizeof(CUpti_ActivityMemcpyPtoP4);
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *bytes, size_t valid, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + size_of((*record)->kind) : bytes;
    if (next >= bytes + valid) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)next;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
    struct timespec now;
    Buffer *due = NULL;
    while (flag && getenv("CUPTI_HANGS")) pause();
    clock_gettime(CLOCK_REALTIME, &now);
    pthread_mutex_lock(&flushing);
    flushes++;
    if (getenv("CUPTI_FLUSHES_SLOWLY")) sleep(1);
    pthread_mutex_lock(&lock);
    CUpti_BuffersCallbackCompleteFunc deliver = complete;
    for (Buffer **link = &buffers, *each; deliver && (each = *link);) {
        if (flag != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED && each->finished_at > now.tv_sec * 1000000000ull + now.tv_nsec) {
            link = &each->next;
            continue;
        }
        for (int lane = 0; lane < 2; lane++)
            if (filling[lane] == each) filling[lane] = NULL;
        *link = each->next, each->next = due, due = each;
    }
    pthread_mutex_unlock(&lock);
    for (Buffer *each; (each = due); free(each)) {
        due = each->next;
        deliver(NULL, 0, each->bytes, each->size, each->used);
        held_bytes -= each->size;
    }
    pthread_mutex_unlock(&flushing);
    return deliver ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_OPERATION;
}

static void store(const void *record, int stream, uint64_t end) {
    CUpti_ActivityKind kind = ((const CUpti_Activity *)record)->kind;
    size_t size = size_of(kind);
    if (!enabled[kind]) return;
    pthread_mutex_lock(&lock);
    Buffer **own = &filling[stream % 2];
    if (!*own || (*own)->used + size > (*own)->size || (*own)->records == (*own)->most_records) {
        Buffer fresh = {.next = buffers};
        request(&fresh.bytes, &fresh.size, &fresh.most_records);
        if (!fresh.bytes && VERSION < 27) raise(SIGSEGV);
        held_bytes += fresh.size;
        *own = fresh.bytes ? (buffers = memcpy(malloc(sizeof fresh), &fresh, sizeof fresh)) : NULL;
    }
    if (*own) {
        memcpy((*own)->bytes + (*own)->used, record, size);
        (*own)->used += size, (*own)->records++;
        if (end > (*own)->finished_at) (*own)->finished_at = end;
    } else {
        dropped++;
    }
    pthread_mutex_unlock(&lock);
}

#define SHARED .deviceId = gpu, .streamId = stream, .start = start, .end = end

/* `what` is a kernel's name, or one of the names that PyTorch's profiler gives to copies. */
void simulate(int gpu, int stream, uint64_t start, uint64_t end, const char *what) {
    if (!strncmp(what, "Memset", 6)) {
        store(&(CUpti_ActivityMemset4){.kind = CUPTI_ACTIVITY_KIND_MEMSET, SHARED}, stream, end);
    } else if (!strncmp(what, "Memcpy PtoP", 11)) {
        CUpti_ActivityMemcpyPtoP4 copy = {CUPTI_ACTIVITY_KIND_MEMCPY2, CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, SHARED};
        store(&copy, stream, end);
    } else if (!strncmp(what, "Memcpy", 6)) {
        int in = !!strstr(what, "HtoD"), out = !!strstr(what, "DtoH"), device = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
        int host = strstr(what, "Pinned") ? CUPTI_ACTIVITY_MEMORY_KIND_PINNED : CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
        Copy copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY, SHARED, .srcKind = in ? host : device, .dstKind = out ? host : device};
        copy.copyKind = in ? CUPTI_ACTIVITY_MEMCPY_KIND_HTOD : out ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH : CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
        store(&copy, stream, end);
    } else {
        store(&(Kernel){.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, SHARED, .name = what}, stream, end);
    }
}

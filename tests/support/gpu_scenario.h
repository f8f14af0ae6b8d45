/* Simulated GPUs of any vendor, read from the files that gpus.py writes beside the library. */
#include <stdint.h>

#define MAX_GPUS 64
#define MAX_FAULTS 8
#define TEXT 256

/* In the order of LOADS in gpus.py. */
enum { UTILIZATION, MEMORY_BUSY, MEMORY, POWER, TEMPERATURE, MEMORY_TEMPERATURE, CLOCK, MEMORY_CLOCK, LOADS };

struct load {
    int is_ramp;
    double low, high, period, duty, origin;
};

struct fault {
    char kind[TEXT], trigger_file[4096];
    double start, end;
    long double first_seen;
};

struct gpu {
    char model[TEXT], uuid[TEXT], generation[TEXT], unsupported[4096], traits[4096];
    int index, bus, fault_count;
    uint64_t memory_total;
    double driver_loaded;
    struct load loads[LOADS];
    struct fault faults[MAX_FAULTS];
};

extern struct gpu gpus[MAX_GPUS];
extern int gpu_count;

void read_scenario(void);
uint64_t value_now(const struct gpu *gpu, int load);
long double joules_now(const struct gpu *gpu);
long double seconds_loaded(const struct gpu *gpu);
int has_fault(const struct gpu *gpu, const char *kind);
double trait(const struct gpu *gpu, const char *name); /* negative if it has none */
int is_unsupported(const struct gpu *gpu, const char *function);
void hang_or_crash_if_due(const struct gpu *gpu);

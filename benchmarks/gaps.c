/* Prints, for each stretch of 5 s, the share of it that a loop lost to interruptions. It ends when its input does.
 *
 * Without MPI, a thread on each core only reads the clock, and the share is their mean. With -DWITH_MPI, the
 * ranks also meet in every round, so that whatever delays one delays all.
 *
 * Only the gaps in which Linux ran something else count. The others come from interrupts and from a virtual
 * machine's host, and drift by more than we want to measure.
 */
#define _GNU_SOURCE
#include <omp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <time.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static const double STRETCH = 5, LEAST_GAP = 3e-6;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void pin(const cpu_set_t *allowed, int place) {
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, allowed) && !place--) CPU_SET(core, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static void add_up(long *numbers, int count) {
#ifdef WITH_MPI
    MPI_Allreduce(MPI_IN_PLACE, numbers, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
#endif
}

static int any(long flag) {
    add_up(&flag, 1);
    return flag > 0;
}

static double share_lost(void) {
    double began = now(), last = began, gap = 0, lost = 0;
    long switches = 0, switches_before = 0;
    for (;;) {
        struct rusage usage;
        getrusage(RUSAGE_THREAD, &usage);
        long sums[] = {usage.ru_nivcsw, last - began >= STRETCH};
        add_up(sums, 2);
        /* A switch may be counted a round after its gap, so each gap is judged a round late. */
        if (gap > LEAST_GAP && sums[0] != switches_before) lost += gap;
        if (sums[1]) return lost / (last - began);
        switches_before = switches, switches = sums[0];
        double time = now();
        gap = time - last, last = time;
    }
}

int main(void) {
    int rank = 0;
    cpu_set_t allowed;
    struct pollfd input = {0, POLLIN, 0};
    sched_getaffinity(0, sizeof allowed, &allowed);
#ifdef WITH_MPI
    const int threads = 1;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#else
    const int threads = CPU_COUNT(&allowed);
#endif
    while (!any(rank == 0 && poll(&input, 1, 0))) {
        double share = 0;
#pragma omp parallel num_threads(threads) reduction(+ : share)
        {
            pin(&allowed, rank + omp_get_thread_num());
            share = share_lost() / threads;
        }
        if (rank == 0) printf("%.6f\n", share), fflush(stdout);
    }
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    return 0;
}

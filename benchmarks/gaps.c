/* Prints, for each stretch of 5 s, the share of it that a loop lost to interruptions. It ends when its input does.
 *
 * Without MPI, a thread on each core only reads the clock, and the share is their mean. With -DWITH_MPI, the
 * ranks also meet in every round, so that whatever delays one delays all.
 */
#define _GNU_SOURCE
#include <omp.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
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

static int any(int flag) {
#ifdef WITH_MPI
    MPI_Allreduce(MPI_IN_PLACE, &flag, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
#endif
    return flag;
}

static double share_lost(void) {
    double began = now(), last = began, lost = 0;
    while (!any(last - began >= STRETCH)) {
        double time = now();
        if (time - last > LEAST_GAP) lost += time - last;
        last = time;
    }
    return lost / (last - began);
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

/* An MPI and OpenMP program that times its own useful work, and prints the POP efficiencies.
   Usage: hybrid SECONDS SERIAL WORK... gives the milliseconds of a step: first those of each rank's serial
   section, and then those of each thread in turn. Negative ones are spent asleep. Negative SECONDS count steps. */
#include <mpi.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static volatile double sink;

static inline __attribute__((always_inline)) double work(double ms) {
    double began = omp_get_wtime(), x = sink;
    if (ms < 0) usleep(-1000 * ms);
    while (omp_get_wtime() - began < ms / 1000) for (int i = 0; i < 20000; i++) x = x * 0.999 + 1e-9;
    sink = x;
    return omp_get_wtime() - began;
}

__attribute__((noinline)) double set_up(double ms) { return work(ms); }
__attribute__((noinline)) double relax(double ms) { return work(ms) + sink * 0; }

int main(int count, char **words) {
    int rank, size, go_on = 1, step = 0, threads = omp_get_max_threads();
    double useful[16] = {0}, sum = 0, most = 0;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double began = MPI_Wtime();
    while (go_on) {
        useful[0] += set_up(atof(words[2]));
#pragma omp parallel
        useful[omp_get_thread_num()] += relax(atof(words[3 + rank * threads + omp_get_thread_num()]));
        int mine = ++step < -atof(words[1]) || MPI_Wtime() - began < atof(words[1]);
        MPI_Allreduce(&mine, &go_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    }
    for (int i = 0; i < threads; i++) sum += useful[i], most = useful[i] > most ? useful[i] : most;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    double mean = sum / (size * threads), elapsed = MPI_Wtime() - began;
    if (!rank) printf("efficiencies %.1f %.1f %.1f\n", 100 * mean / elapsed, 100 * mean / most, 100 * most / elapsed);
    MPI_Finalize();
    return 0;
}

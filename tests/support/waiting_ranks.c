/* A healthy MPI program whose ranks nearly all wait. Usage: waiting_ranks MODE SECONDS.
   In "turns" the ranks compute one after another. In "thread" only a second thread of rank 0 computes. */
#include <mpi.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static volatile double sink;
static double seconds;

static void compute(double length) {
    for (double end = MPI_Wtime() + length; MPI_Wtime() < end;)
        for (int i = 0; i < 1000000; i++) sink += i;
}

static void *compute_and_tell(void *unused) {
    compute(seconds);
    MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    return unused;
}

int main(int count, char **words) {
    int rank, size, level;
    MPI_Init_thread(&count, &words, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    seconds = atof(words[2]);
    compute(3);
    if (!strcmp(words[1], "turns")) {
        for (int turn = 0; turn < size; turn++) {
            if (turn == rank) compute(seconds / size);
            MPI_Barrier(MPI_COMM_WORLD);
        }
    } else if (rank == 0) {
        pthread_t thread;
        pthread_create(&thread, NULL, compute_and_tell, NULL);
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        pthread_join(thread, NULL);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}

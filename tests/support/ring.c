/* An MPI program in which rank 1 sends a mebibyte to rank 2 ten times a second, and the others only keep step.
 * It ends when the file `over` appears. Rank 0 keeps the count of rounds in the file `rounds`. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

static char buffer[1 << 20];

/* Sleeps where MPI would spin, since the ranks outnumber the machine's cores. */
static void finish(MPI_Request request) {
    for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), !done;) usleep(2000);
}

int main(int count, char **words) {
    int rank, over = 0;
    MPI_Request request;
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (long round = 1; !over; round++) {
        if (rank == 1) MPI_Isend(buffer, sizeof buffer, MPI_CHAR, 2, 0, MPI_COMM_WORLD, &request);
        if (rank == 2) MPI_Irecv(buffer, sizeof buffer, MPI_CHAR, 1, 0, MPI_COMM_WORLD, &request);
        if (rank == 1 || rank == 2) finish(request);
        int seen = !access("over", F_OK);
        MPI_Iallreduce(&seen, &over, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD, &request);
        finish(request);
        if (rank == 0) {
            FILE *file = fopen("rounds.part", "w");
            fprintf(file, "%ld\n", round);
            fclose(file);
            rename("rounds.part", "rounds");
        }
        usleep(100000);
    }
    return MPI_Finalize();
}

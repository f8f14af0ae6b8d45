/* An MPI program that times its own waits. Usage: ranks MODE SECONDS. Each rank prints its share in MPI. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile double sink;
static char buffer[1 << 22];

__attribute__((noinline)) void relax_grid(long rounds) {
    for (long i = 0; i < rounds; i++) sink += i * 1e-9;
}

int main(int count, char **words) {
    int rank, size, go_on = 1, ends[2];
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *mode = words[1];
    int last = rank == size - 1, blocked = !strcmp(mode, "blocked"), leaves = !strcmp(mode, "finalize");
    int deadlock = leaves || !strcmp(mode, "deadlock");
    long work = !strcmp(mode, "chatty") || !strcmp(mode, "bulky") ? 0 : 30000000;
    if (!strcmp(mode, "slow") && !last) work /= 4;
    double seconds = atof(words[2]), began = MPI_Wtime(), waited = 0;
    for (long step = 0; go_on; step++) {
        relax_grid(work);
        double now = MPI_Wtime();
        if ((deadlock || blocked) && step == 10) {
            alarm(seconds > 4 * (now - began) ? seconds : 4 * (now - began)); /* most of the job, on a busy machine too */
            fclose(fopen("hung", "w"));
            if (leaves && last) exit(MPI_Finalize());
            if (blocked && last && !pipe(ends)) sink = write(ends[1], buffer, sizeof buffer);
            MPI_Recv(&go_on, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        if (!strcmp(mode, "bulky")) MPI_Bcast(buffer, sizeof buffer, MPI_CHAR, 0, MPI_COMM_WORLD);
        int mine = deadlock || blocked || now - began < seconds;
        MPI_Allreduce(&mine, &go_on, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
        waited += MPI_Wtime() - now;
    }
    printf("rank %d waited %.1f\n", rank, 100 * waited / (MPI_Wtime() - began));
    return MPI_Finalize();
}

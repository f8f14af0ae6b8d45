/* Shifts the time of day by the seconds in the file $WRONG_CLOCK, on the SLURM node $WRONG_NODE if that is set. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = syscall(SYS_clock_gettime, clock, now);
    const char *path = getenv("WRONG_CLOCK"), *node = getenv("WRONG_NODE"), *here = getenv("SLURMD_NODENAME");
    if (clock != CLOCK_REALTIME || !path || (node && (!here || strcmp(node, here))))
        return status;
    char text[32] = {0};
    int file = open(path, O_RDONLY);
    if (file >= 0 && read(file, text, sizeof text - 1) > 0)
        now->tv_sec += atol(text);
    if (file >= 0)
        close(file);
    return status;
}

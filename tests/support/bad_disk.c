/* Preloaded, it makes the folder $BAD_DISK a file system that has no flock and, for as long as the file
   $BAD_DISK_STALL exists, does not answer. While the file $BAD_DISK_QUOTA exists, it accepts writes and drops
   them, and like NFS says so only at the next fsync or close. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int is_bad(const char *path) {
    const char *folder = getenv("BAD_DISK");
    return folder && !strncmp(path, folder, strlen(folder));
}

static const char *path_of(int descriptor) {
    static __thread char path[4096];
    char link[64];
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    ssize_t length = readlink(link, path, sizeof path - 1);
    path[length > 0 ? length : 0] = 0;
    return path;
}

static void stall(const char *path) {
    const char *flag = getenv("BAD_DISK_STALL");
    while (flag && is_bad(path) && !access(flag, F_OK)) usleep(20000);
}

int open64(const char *path, int flags, int mode) { stall(path); return REAL(open64)(path, flags, mode); }
int mkdir(const char *path, int mode) { stall(path); return REAL(mkdir)(path, mode); }
int stat64(const char *path, void *status) { stall(path); return REAL(stat64)(path, status); }
int lstat64(const char *path, void *status) { stall(path); return REAL(lstat64)(path, status); }
void *opendir(const char *path) { stall(path); return REAL(opendir)(path); }

static char refused[1024]; /* by descriptor */

static int tell_refusal(int descriptor, int result) {
    if (descriptor < 0 || descriptor >= (int)sizeof refused || !refused[descriptor]) return result;
    refused[descriptor] = 0;
    errno = EDQUOT;
    return -1;
}

int fsync(int descriptor) { return tell_refusal(descriptor, REAL(fsync)(descriptor)); }

int close(int descriptor) {
    int told = tell_refusal(descriptor, 0), result = REAL(close)(descriptor);
    return told ? told : result;
}

ssize_t write(int descriptor, const void *data, size_t size) {
    stall(path_of(descriptor));
    const char *flag = getenv("BAD_DISK_QUOTA");
    if (flag && is_bad(path_of(descriptor)) && descriptor < (int)sizeof refused && !access(flag, F_OK)) {
        refused[descriptor] = 1;
        return size;
    }
    return REAL(write)(descriptor, data, size);
}

int flock(int descriptor, int operation) {
    if (!is_bad(path_of(descriptor))) return REAL(flock)(descriptor, operation);
    errno = ENOSYS;
    return -1;
}

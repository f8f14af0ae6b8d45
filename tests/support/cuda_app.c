/* A CUDA program that follows the script in its first argument, a line at a time. With a second argument it
   has that CUPTI as its own, as PyTorch does. Times are nanoseconds since it began. */
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

int cuInit(unsigned flags);
static void *cupti;
static int copies;

static int note_cupti(struct dl_phdr_info *library, size_t size, void *unused) {
    if (strstr(library->dlpi_name, "/libcupti")) cupti = strdup(library->dlpi_name);
    return 0;
}

static int count_cupti(struct dl_phdr_info *library, size_t size, void *unused) {
    if (strstr(library->dlpi_name, "/libcupti")) copies++;
    return 0;
}

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void other_request(uint8_t **bytes, size_t *size, size_t *most) { *bytes = malloc(*size = 1 << 16), *most = 0; }
static void other_complete(void *context, uint32_t stream, uint8_t *bytes, size_t size, size_t valid) {}

static size_t ask(const char *function) { return ((size_t(*)(void))dlsym(cupti, function))(); }

static void show(const char *prefix) {
    char text[256];
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(text, sizeof text, status))
        if (!strncmp(text, prefix, strlen(prefix))) fputs(text, stdout);
    fclose(status);
}

int main(int count, char **arguments) {
    FILE *script = fopen(arguments[1], "r");
    char *line = NULL;
    size_t room;
    int gpu, stream, at, pair[2] = {-1, -1};
    unsigned long start, end, times, step;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (count > 2) dlopen(arguments[2], RTLD_NOW);
    cuInit(0);
    dl_iterate_phdr(note_cupti, NULL);
    cupti = cupti ? dlopen(cupti, RTLD_NOW) : NULL;
    void (*simulate)(int, int, uint64_t, uint64_t, const char *) = cupti ? dlsym(cupti, "simulate") : NULL;
    uint64_t began = now();
    while (getline(&line, &room, script) > 0) {
        line[strcspn(line, "\n")] = 0;
        if (sscanf(line, "run %d %d %lu %lu %lu %lu %n", &gpu, &stream, &start, &end, &times, &step, &at) == 6) {
            char *name = strdup(line + at);
            for (unsigned long i = 0; simulate && i < times; i++)
                simulate(gpu, stream, began + start + i * step, began + end + i * step, name);
        } else if (sscanf(line, "until %lu", &end) == 1) {
            while (now() < began + end) usleep(1000);
        } else if (sscanf(line, "hold at most %lu", &end) == 1) { /* until CUPTI has given back the rest */
            for (int tries = 0; ask("simulated_held_bytes") > end; usleep(1000))
                if (++tries == 20000) return 96;
        } else if (!strncmp(line, "import ", 7)) { /* a library that was linked to some CUPTI */
            void *library = dlopen(line + 7, RTLD_NOW);
            uint32_t version = 0;
            if (library) ((int (*)(uint32_t *))dlsym(library, "cuptiGetVersion"))(&version);
            printf("%u\n", version);
        } else if (!strcmp(line, "began")) {
            printf("%lu\n", began);
        } else if (!strcmp(line, "flushes")) {
            printf("%zu\n", ask("simulated_flushes"));
        } else if (!strcmp(line, "shut down")) {
            ask("cuptiFinalize");
        } else if (!strcmp(line, "restart")) {
            began = now();
        } else if (!strcmp(line, "unfinished")) {
            simulate(0, 0, 0, 0, "hung");
        } else if (!strncmp(line, "shell ", 6)) {
            if (system(line + 6)) return 99;
        } else if (!strncmp(line, "show ", 5)) {
            show(line + 5);
        } else if (!strcmp(line, "copies")) {
            copies = 0;
            dl_iterate_phdr(count_cupti, NULL);
            printf("%d of CUPTI\n", copies);
        } else if (!strcmp(line, "fork")) {
            if (!fork()) fclose(fdopen(dup(1), "w")), close(fileno(script)), exit(0);
            wait(&at);
            printf("child %d\n", at);
        } else if (!strcmp(line, "exec")) {
            execl("/bin/sh", "sh", "-c", "ls -l /proc/$$/fd | grep -c socket; exit 5", NULL);
        } else if (!strcmp(line, "reuse")) { /* every other descriptor becomes a socket of its own */
            if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair)) return 98;
            for (int number = 3; number < 20; number++)
                if (number != pair[0] && number != pair[1] && number != fileno(script)) dup2(pair[0], number);
        } else if (!strcmp(line, "take over")) {
            ((int (*)(void *, void *))dlsym(cupti, "cuptiActivityRegisterCallbacks"))(other_request, other_complete);
        } else if (!strcmp(line, "kill")) {
            raise(SIGKILL);
        }
    }
    return pair[1] >= 0 && recv(pair[1], &at, 1, MSG_DONTWAIT) >= 0 ? 97 : 7;
}

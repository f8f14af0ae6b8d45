/* Finds CUPTI. The copies of one CUDA release share a name, so whatever the program loads later gets the copy that
   is loaded here. That must be the program's own, or else the newest, which has all the functions of the others. */
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "injection.h"

#define COUNT(array) (sizeof array / sizeof *array)
#define MOST_ROOTS 8

/* Newest first. tracing/cupti_copies.py has the same names. */
static const struct {
    int major;
    const char *file, *wheel;
} RELEASES[] = {
    {13, "libcupti.so.13", "cu13"},
    {12, "libcupti.so.12", "cuda_cupti"},
    {11, "libcupti.so.11.8", "cuda_cupti"},
};

/* What the libraries that are already loaded tell of the program. */
typedef struct {
    char cupti[PATH_MAX], runtime[PATH_MAX];
    char packages[MOST_ROOTS][PATH_MAX]; /* Python's folders of packages */
    size_t roots;
} Program;

static void add_root(Program *program, const char *path, size_t length) {
    if (program->roots == MOST_ROOTS) return;
    char *root = program->packages[program->roots];
    snprintf(root, PATH_MAX, "%.*s", (int)length, path);
    for (size_t i = 0; i < program->roots; i++)
        if (!strcmp(program->packages[i], root)) return;
    program->roots++;
}

static int note_library(struct dl_phdr_info *library, size_t size, void *data) {
    Program *program = data;
    const char *path = library->dlpi_name, *slash = strrchr(path, '/'), *packages = strstr(path, "-packages/");
    (void)size;
    if (!slash) return 0;
    if (!*program->cupti && !strncmp(slash, "/libcupti", 9)) snprintf(program->cupti, PATH_MAX, "%s", path);
    if (!*program->runtime && !strncmp(slash, "/libcudart", 10)) snprintf(program->runtime, PATH_MAX, "%s", path);
    if (packages) add_root(program, path, (size_t)(packages - path) + strlen("-packages"));
    return 0;
}

/* The path by which the program was started leads to its virtual environment, which /proc/self/exe does not. */
static void note_environment(Program *program) {
    const char *path = (const char *)getauxval(AT_EXECFN), *slash = path ? strrchr(path, '/') : NULL;
    char pattern[PATH_MAX];
    glob_t found;
    if (!slash) return;
    snprintf(pattern, sizeof pattern, "%.*s/../lib*/python*/*-packages", (int)(slash - path), path);
    if (glob(pattern, 0, NULL, &found)) return;
    for (size_t i = 0; i < found.gl_pathc; i++) add_root(program, found.gl_pathv[i], strlen(found.gl_pathv[i]));
    globfree(&found);
}

void *driver_function(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    void *function = driver ? dlsym(driver, name) : NULL;
    if (driver) dlclose(driver);
    return function;
}

static void *open_own(const Program *program, size_t release) {
    static const char *const BESIDE_RUNTIME[] = {".", "../../cuda_cupti/lib", "../extras/CUPTI/lib64"};
    const char *file = RELEASES[release].file, *slash = strrchr(program->runtime, '/');
    char path[PATH_MAX + 64];
    void *found = NULL;
    for (size_t i = 0; !found && i < program->roots; i++) {
        snprintf(path, sizeof path, "%s/nvidia/%s/lib/%s", program->packages[i], RELEASES[release].wheel, file);
        found = dlopen(path, RTLD_LAZY);
    }
    for (size_t i = 0; !found && slash && i < COUNT(BESIDE_RUNTIME); i++) {
        int length = (int)(slash - program->runtime);
        snprintf(path, sizeof path, "%.*s/%s/%s", length, program->runtime, BESIDE_RUNTIME[i], file);
        found = dlopen(path, RTLD_LAZY);
    }
    return found;
}

/* `trace` lists the machine's copies, the newest first. */
static void *open_listed(size_t release) {
    char path[PATH_MAX];
    void *found = NULL;
    for (const char *list = getenv("OMNISTAT_TRACE_CUPTI_PATH"); !found && list && *list;) {
        size_t length = strcspn(list, ":");
        snprintf(path, sizeof path, "%.*s", (int)length, list);
        if (!strcmp(basename(path), RELEASES[release].file)) found = dlopen(path, RTLD_LAZY);
        list += length + strspn(list + length, ":");
    }
    return found;
}

static void *open_best(const Program *program) {
    int driver = INT_MAX, (*get_version)(int *) = driver_function("cuDriverGetVersion");
    if (get_version) get_version(&driver);
    /* A CUPTI that is newer than the driver does not work. */
    size_t newest = 0;
    while (newest < COUNT(RELEASES) && RELEASES[newest].major > driver / 1000) newest++;

    void *found = NULL;
    for (size_t i = newest; !found && i < COUNT(RELEASES); i++) {
        char runtime[32];
        snprintf(runtime, sizeof runtime, ".so.%d", RELEASES[i].major);
        if (strstr(basename(program->runtime), runtime) && !(found = open_own(program, i))) found = open_listed(i);
    }
    for (size_t i = newest; !found && i < COUNT(RELEASES); i++) found = open_own(program, i);
    for (size_t i = newest; !found && i < COUNT(RELEASES); i++) found = open_listed(i);
    return found;
}

void *find_cupti(void) {
    static Program program; /* too large for the stack of whichever thread starts CUDA */
    Dl_info linked_in;
    dl_iterate_phdr(note_library, &program);
    if (*program.cupti) return dlopen(program.cupti, RTLD_LAZY | RTLD_NOLOAD);
    void *function = dlsym(RTLD_DEFAULT, "cuptiActivityEnable");
    if (function && dladdr(function, &linked_in)) return dlopen(NULL, RTLD_LAZY);
    note_environment(&program);
    return open_best(&program);
}

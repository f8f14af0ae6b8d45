/* The connection to the node's collector. The socket's own buffer bounds what a slow collector can hold up. */
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "injection.h"

static char prefix[sizeof(struct sockaddr_un)];
static int line = -1;
static struct stat identity;

void sender_open(const char *address_prefix) { snprintf(prefix, sizeof prefix, "@%s", address_prefix); }

/* glibc has a function `fstat` only since 2.33. */
static bool identify(struct stat *into) { return !syscall(SYS_fstat, line, into); }

static bool connect_to(const char *name, size_t length) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (length >= sizeof address.sun_path) return false;
    memcpy(address.sun_path + 1, name, length);
    line = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (line < 0) return false;
    /* A program that has closed its standard streams expects to get their numbers back. */
    if (line > STDERR_FILENO &&
        !connect(line, (struct sockaddr *)&address, (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length)) &&
        !getsockopt(line, SOL_SOCKET, SO_PEERCRED, &peer, &size) && peer.uid == geteuid() && identify(&identity))
        return true;
    close(line);
    line = -1;
    return false;
}

/* A collector's address ends at random, and a restarted one has a new address. */
static void find_collector(void) {
    char text[512], *name;
    FILE *table = fopen("/proc/net/unix", "re");
    if (!table) return;
    while (fgets(text, sizeof text, table))
        if ((name = strstr(text, prefix)) && connect_to(name + 1, strcspn(name + 1, "\n"))) break;
    fclose(table);
}

bool send_message(const char *message, size_t bytes, int patience_ms) {
    for (int attempt = 0; attempt < 2; attempt++) {
        /* The program may have closed our descriptor, and opened a file of its own under that number. */
        struct stat now;
        if (line >= 0 && (!identify(&now) || now.st_ino != identity.st_ino || now.st_dev != identity.st_dev))
            line = -1;
        if (line < 0) find_collector();
        if (line < 0) return false;
        if (send(line, message, bytes, MSG_NOSIGNAL | MSG_DONTWAIT) >= 0) return true;
        if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = line, .events = POLLOUT}, 1, patience_ms);
        } else {
            close(line);
            line = -1;
        }
    }
    return false;
}

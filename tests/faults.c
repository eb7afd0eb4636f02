/* Preloaded into a node by the tests, to stand in for a resolver and for a kernel on a bad day. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* slow.test answers once the file `resolve` exists, two.test has a first address at which nothing
   listens, and any other name is unknown. No lookup leaves the machine. */
int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints, struct addrinfo **found) {
    if (!strcmp(name, "slow.test")) {
        while (access("resolve", F_OK)) usleep(1000);
        return REAL(getaddrinfo)("127.0.0.1", port, hints, found);
    }
    if (strcmp(name, "two.test")) return EAI_NONAME;
    int error = REAL(getaddrinfo)("127.0.0.2", port, hints, found);
    return error ? error : REAL(getaddrinfo)("127.0.0.1", port, hints, &(*found)->ai_next);
}

static int is_ip(int fd) {
    int domain = AF_UNIX;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    return domain != AF_UNIX;
}

/* Every other call is interrupted. */
static int fails(unsigned *calls) {
    errno = EINTR;
    return ++*calls % 2;
}

ssize_t recv(int fd, void *room, size_t len, int flags) {
    static __thread unsigned calls;
    return is_ip(fd) && fails(&calls) ? -1 : REAL(recv)(fd, room, len, flags);
}

/* Writes take at most 1,000 bytes. */
ssize_t send(int fd, const void *bytes, size_t len, int flags) {
    static __thread unsigned calls;
    if (!is_ip(fd)) return REAL(send)(fd, bytes, len, flags);
    return fails(&calls) ? -1 : REAL(send)(fd, bytes, len < 1000 ? len : 1000, flags);
}

/* Writes of several parts take one byte. */
ssize_t writev(int fd, const struct iovec *parts, int count) {
    return is_ip(fd) && parts->iov_len ? send(fd, parts->iov_base, 1, 0) : REAL(writev)(fd, parts, count);
}

int epoll_wait(int epoll, struct epoll_event *events, int most, int timeout) {
    static __thread unsigned calls;
    return fails(&calls) ? -1 : REAL(epoll_wait)(epoll, events, most, timeout);
}

/* Out of descriptors while the file `exhausted` exists, which grows by a byte for each try. */
int accept4(int fd, __SOCKADDR_ARG peer, socklen_t *len, int flags) {
    static __thread unsigned calls;
    if (!is_ip(fd)) return REAL(accept4)(fd, peer, len, flags);
    struct stat found;
    if (!stat("exhausted", &found) && !truncate("exhausted", found.st_size + 1)) return errno = EMFILE, -1;
    if (fails(&calls)) return errno = calls % 4 == 1 ? ECONNABORTED : EINTR, -1;
    return REAL(accept4)(fd, peer, len, flags);
}

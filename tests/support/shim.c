/* Preloaded by tests, to make the C library behave as other systems do. SHIM_* variables say how. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/types.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static int advice_of[4096];

/* SHIM_REFUSE_HINTS prints each hint and refuses it. */
int posix_fadvise64(int descriptor, off_t offset, off_t size, int advice) {
    if (setting("SHIM_REFUSE_HINTS")) return fprintf(stderr, "%d\n", advice), ENOSYS;
    advice_of[descriptor % 4096] = advice;
    return NEXT(posix_fadvise64)(descriptor, offset, size, advice);
}

/* SHIM_INVERT inverts what a descriptor with that hint reads, past the file's first page.
 * SHIM_SLOW makes each read take as long as a disk does. */
ssize_t pread64(int descriptor, void *into, size_t size, off_t offset) {
    static ssize_t (*next)(int, void *, size_t, off_t);
    ssize_t got = (next = next ? next : NEXT(pread64))(descriptor, into, size, offset);
    if (setting("SHIM_INVERT") && setting("SHIM_INVERT") == advice_of[descriptor % 4096])
        for (ssize_t i = 0; i < got; i++) ((char *)into)[i] ^= offset + i < 4096 ? 0 : -1;
    if (setting("SHIM_SLOW")) usleep(200);
    return got;
}

/* SHIM_NO_NOWAIT is overlayfs and FUSE. */
ssize_t preadv64v2(int descriptor, const void *pieces, int count, off_t offset, int flags) {
    if (setting("SHIM_NO_NOWAIT")) return errno = EOPNOTSUPP, -1;
    return NEXT(preadv64v2)(descriptor, pieces, count, offset, flags);
}

/* System calls that only save time. They are made on Linux, and do nothing elsewhere. */
#ifndef FL_SYSTEM_H
#define FL_SYSTEM_H

#include "file.h"

#ifdef __linux__
#include <sys/uio.h>

/* A read that takes longer than this has waited for a disk or a server. */
#define FL_LONGEST_WARM_READ 40e-6

/* Whether this byte is not in the page cache. overlayfs and FUSE can't tell without reading it. */
static inline int fl_is_cold(intptr_t handle, int64_t offset) {
    char byte;
    double start;
#ifdef RWF_NOWAIT
    struct iovec into = {&byte, 1};
    if (preadv2((int)handle, &into, 1, (off_t)offset, RWF_NOWAIT) >= 0) return 0;
    if (errno == EAGAIN) return 1;
#endif
    start = fl_seconds();
    return pread((int)handle, &byte, 1, (off_t)offset) == 1 &&
           fl_seconds() - start > FL_LONGEST_WARM_READ;
}

#define fl_will_read(handle, offset, size) \
    posix_fadvise((int)(handle), (off_t)(offset), (off_t)(size), POSIX_FADV_WILLNEED)

/* Asks for a range's fresh pages in one call, which costs a third less than a fault for each. */
static inline void fl_fault_in(char *start, int64_t size) {
    const int populate_write = 23; /* Linux 5.14. Older ones refuse it, which does no harm. */
    uintptr_t first = ((uintptr_t)start + 4095) & ~(uintptr_t)4095, end = (uintptr_t)start + size;
    if (end > first) madvise((void *)first, end - first, populate_write);
}
#else
#define fl_is_cold(handle, offset) 0
#define fl_will_read(handle, offset, size) ((void)0)
#define fl_fault_in(start, size) ((void)0)
#endif

#endif

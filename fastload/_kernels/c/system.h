/* System calls that only save time. They are made on Linux; elsewhere Python does their work. */
#ifndef FL_SYSTEM_H
#define FL_SYSTEM_H

#include "cpu.h"

#ifdef __linux__
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define FL_WATCHES 1

/* As `open_for_reading` in _io/posix.py. Returns whether it could. */
static inline int fl_open_for_gather(const char *path, int hinted, intptr_t *handle) {
    *handle = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (*handle >= 0 && hinted) posix_fadvise((int)*handle, 0, 0, POSIX_FADV_RANDOM);
    return *handle >= 0;
}

#define fl_close(handle) close((int)(handle))

/* Maps a file for gathers. Returns NULL where it can't. */
static inline void *fl_map(intptr_t handle, int64_t size) {
    void *pages = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, (int)handle, 0);
    if (pages == MAP_FAILED) return NULL;
    madvise(pages, (size_t)size, MADV_RANDOM);
    return pages;
}

#define fl_unmap(pages, size) munmap(pages, (size_t)(size))

/* Whether reading this byte would have to wait for the disk. 0 also means "can't tell". */
#ifdef RWF_NOWAIT
static inline int fl_is_cold(intptr_t handle, int64_t offset) {
    char byte;
    struct iovec into = {&byte, 1};
    return preadv2((int)handle, &into, 1, (off_t)offset, RWF_NOWAIT) < 0 && errno == EAGAIN;
}
#else
#define fl_is_cold(handle, offset) 0
#endif

#define fl_will_read(handle, offset, size) \
    posix_fadvise((int)(handle), (off_t)(offset), (off_t)(size), POSIX_FADV_WILLNEED)

/* Whether the file at `path` has this size, mtime, ctime and inode. 0 also means "can't tell". */
static inline int fl_has_stamps(const char *path, const uint64_t *stamps) {
    struct stat now;
    return stat(path, &now) == 0 && (uint64_t)now.st_size == stamps[0] &&
           now.st_mtim.tv_sec * (uint64_t)1000000000 + now.st_mtim.tv_nsec == stamps[1] &&
           now.st_ctim.tv_sec * (uint64_t)1000000000 + now.st_ctim.tv_nsec == stamps[2] &&
           now.st_ino == stamps[3];
}

/* Asks for a range's fresh pages in one call, which costs a third less than a fault for each. */
static inline void fl_fault_in(char *start, int64_t size) {
    const int populate_write = 23; /* Linux 5.14. Older ones refuse it, which does no harm. */
    uintptr_t first = ((uintptr_t)start + 4095) & ~(uintptr_t)4095, end = (uintptr_t)start + size;
    if (end > first) madvise((void *)first, end - first, populate_write);
}
#else
#define FL_WATCHES 0
#define fl_open_for_gather(path, hinted, handle) 0
#define fl_close(handle) ((void)0)
#define fl_map(handle, size) NULL
#define fl_unmap(pages, size) ((void)0)
#define fl_is_cold(handle, offset) 0
#define fl_will_read(handle, offset, size) ((void)0)
#define fl_has_stamps(path, stamps) 0
#define fl_fault_in(start, size) ((void)0)
#endif

#endif

/* The one read loop: positional, so that threads and forked children share no file pointer. */
#ifndef FL_READ_H
#define FL_READ_H

#include "cpu.h"

/* Every platform caps one read somewhere near 2 GiB. */
#define FL_MOST_PER_READ ((int64_t)1 << 30)

/* fl_read_some returns the bytes read, 0 at the end of the file, or minus the system's error. */
#ifdef _WIN32
#include <windows.h>
static inline int64_t fl_read_some(intptr_t handle, char *into, int64_t size, int64_t offset) {
    OVERLAPPED where = {0};
    DWORD got = 0;
    where.Offset = (DWORD)offset;
    where.OffsetHigh = (DWORD)(offset >> 32);
    if (ReadFile((HANDLE)handle, into, (DWORD)size, &got, &where)) return got;
    return GetLastError() == ERROR_HANDLE_EOF ? 0 : -(int64_t)GetLastError();
}
#else
#include <errno.h>
#include <unistd.h>
static inline int64_t fl_read_some(intptr_t handle, char *into, int64_t size, int64_t offset) {
    for (;;) {
        ssize_t got = pread((int)handle, into, (size_t)size, (off_t)offset);
        if (got >= 0) return got;
        if (errno != EINTR) return -errno;
    }
}
#endif

/* Whether the file at `path` has this size, mtime, ctime and inode. 0 also means "can't tell". */
#ifdef __linux__
#include <sys/stat.h>
static inline int fl_has_stamps(const char *path, const uint64_t *stamps) {
    struct stat now;
    return stat(path, &now) == 0 && (uint64_t)now.st_size == stamps[0] &&
           now.st_mtim.tv_sec * (uint64_t)1000000000 + now.st_mtim.tv_nsec == stamps[1] &&
           now.st_ctim.tv_sec * (uint64_t)1000000000 + now.st_ctim.tv_nsec == stamps[2] &&
           now.st_ino == stamps[3];
}
#else
#define fl_has_stamps(path, stamps) 0
#endif

/* Asks for a range's fresh pages in one call, which costs a third less than a fault for each. */
#ifdef __linux__
#include <sys/mman.h>
static inline void fl_fault_in(char *start, int64_t size) {
    const int populate_write = 23; /* Linux 5.14. Older ones refuse it, which does no harm. */
    uintptr_t first = ((uintptr_t)start + 4095) & ~(uintptr_t)4095, end = (uintptr_t)start + size;
    if (end > first) madvise((void *)first, end - first, populate_write);
}
#else
#define fl_fault_in(start, size) ((void)0)
#endif

/* Where one field of each record goes, when the rest of a read goes to a buffer. */
typedef struct {
    char *to;
    int64_t to_stride, offset, size, stride, records;
} fl_field_out;

/* Reads `size` bytes as fl_read_at does, but leaves holes in `buffer` and sends that field to its
 * place, which saves copying it again. Returns 0 where it can't, and the caller reads plainly. */
#define FL_MOST_SCATTERED 500
#ifdef __linux__
#include <sys/uio.h>
static inline int fl_read_scattered(intptr_t handle, char *buffer, int64_t size, int64_t offset,
                                    fl_field_out field) {
    struct iovec pieces[2 * FL_MOST_SCATTERED + 1], *piece = pieces;
    int64_t done = 0;
    for (int64_t i = 0; i < field.records; i++) {
        int64_t start = i * field.stride + field.offset;
        *piece++ = (struct iovec){buffer + done, (size_t)(start - done)};
        *piece++ = (struct iovec){field.to + i * field.to_stride, (size_t)field.size};
        done = start + field.size;
    }
    *piece++ = (struct iovec){buffer + done, (size_t)(size - done)};
    return preadv((int)handle, pieces, (int)(piece - pieces), (off_t)offset) == size;
}
#else
#define fl_read_scattered(handle, buffer, size, offset, field) ((void)(field), 0)
#endif

/* Returns `size`, less if the file ends first, or minus the system's error. */
static inline int64_t fl_read_at(intptr_t handle, char *into, int64_t size, int64_t offset) {
    int64_t done = 0;
    while (done < size) {
        int64_t wanted = fl_min(size - done, FL_MOST_PER_READ);
        int64_t got = fl_read_some(handle, into + done, wanted, offset + done);
        if (got <= 0) return got ? got : done;
        done += got;
    }
    return done;
}

#endif

/* The one read loop: positional, so that threads and forked children share no file pointer. */
#ifndef FL_READ_H
#define FL_READ_H

#include "file.h"

/* Every platform caps one read somewhere near 2 GiB. */
#define FL_MOST_PER_READ ((int64_t)1 << 30)

/* fl_read_some returns the bytes read, 0 at the end of the file, or minus the system's error. */
#ifdef _WIN32
static inline int64_t fl_read_some(intptr_t handle, char *into, int64_t size, int64_t offset) {
    OVERLAPPED where = {0};
    DWORD got = 0;
    where.Offset = (DWORD)offset;
    where.OffsetHigh = (DWORD)(offset >> 32);
    if (ReadFile((HANDLE)handle, into, (DWORD)size, &got, &where)) return got;
    return GetLastError() == ERROR_HANDLE_EOF ? 0 : -(int64_t)GetLastError();
}
#else
static inline int64_t fl_read_some(intptr_t handle, char *into, int64_t size, int64_t offset) {
    for (;;) {
        ssize_t got = pread((int)handle, into, (size_t)size, (off_t)offset);
        if (got >= 0) return got;
        if (errno != EINTR) return -errno;
    }
}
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

/* Whether Linux would copy this read four times slower than others. It does on AMD's Zen 3 when,
 * within their pages, the target is 1 to 31 bytes past the source. That is no rare case: a large
 * numpy array starts 16 bytes into a page, and a file without a header at 0. */
#if defined(__linux__) && defined(FL_X86)
#define fl_read_stalls(into, offset) \
    (((uintptr_t)(into) - (uintptr_t)(offset) - 1) % 4096 < 31 && __builtin_cpu_is("amd"))
#else
#define fl_read_stalls(into, offset) 0
#endif
/* Such a read goes this much too far on, and is moved back a piece at a time, while in L2. */
#define FL_SIDESTEP 128
#define FL_SIDESTEPPED (128 << 10)

/* Returns `size`, less if the file ends first, or minus the system's error. */
static inline int64_t fl_read_at(intptr_t handle, char *into, int64_t size, int64_t offset) {
    int64_t done = 0;
    while (done < size) {
        int64_t aside = size - done > 8192 && fl_read_stalls(into, offset) ? FL_SIDESTEP : 0;
        int64_t wanted = fl_min(size - done - aside, aside ? FL_SIDESTEPPED : FL_MOST_PER_READ);
        int64_t got = fl_read_some(handle, into + done + aside, wanted, offset + done);
        if (got <= 0) return got ? got : done;
        if (aside) memmove(into + done, into + done + aside, (size_t)got);
        done += got;
    }
    return done;
}

#endif

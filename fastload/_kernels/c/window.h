/* A part of a file, mapped for one pass. Only Linux can tell that the part is cached. */
#ifndef FL_WINDOW_H
#define FL_WINDOW_H

#include <stddef.h>
#include <stdint.h>

/* A window starts at a multiple of this, so that the page cache's huge pages are mapped whole. */
#define FL_WINDOW_ALIGNMENT (2 << 20)

#ifdef __linux__
#include <sys/mman.h>

/* Unlike fl_map's, its faults read ahead, in case some of the pages are on disk after all. */
static inline char *fl_map_window(intptr_t handle, int64_t start, int64_t size) {
    void *pages = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, (int)handle, (off_t)start);
    return pages == MAP_FAILED ? NULL : (char *)pages;
}
#else
#define fl_map_window(handle, start, size) NULL
#endif

#endif

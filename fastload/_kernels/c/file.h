/* Opening, inspecting and mapping files: the only place where fastload does any of the three.
 *
 * A function that can fail returns 0, or minus the system's error. A handle is a descriptor, or on
 * Windows a HANDLE, since each C runtime there has descriptors of its own.
 */
#ifndef FL_FILE_H
#define FL_FILE_H

#include "cpu.h"

enum { FL_NO_HINT, FL_SCAN_HINT, FL_GATHER_HINT };
enum { FL_REGULAR, FL_FOLDER, FL_SPECIAL };

/* What tells one state of a file from another. The times are in nanoseconds since 1970. */
typedef struct {
    int64_t size, modified, changed;
    uint64_t inode;
    uint64_t attributes; /* a digest of its permissions, its owner and its count of links */
    int kind;
} fl_stamps;

#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

/* Paths are UTF-16. A handle serves one read at a time, so threads don't share one. */
#define FL_WIDE_PATHS 1
#define FL_SHARES_HANDLES 0
/* A mapping would stop other programs from replacing the file, so it takes mmap=True. */
#define FL_MAPS_FREELY 0
#define fl_last_error() (-(int)GetLastError())

static inline int fl_create(const char *path, DWORD access, DWORD flags, intptr_t *handle) {
    /* Others may write, rename and delete the file, as on POSIX. Its stamps show if they do. */
    DWORD share = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
    *handle = (intptr_t)CreateFileW((LPCWSTR)path, access, share, NULL, OPEN_EXISTING, flags, NULL);
    return *handle == -1 ? fl_last_error() : 0;
}

static inline int fl_open(const char *path, int hint, intptr_t *handle) {
    const DWORD flags[] = {0, FILE_FLAG_SEQUENTIAL_SCAN, FILE_FLAG_RANDOM_ACCESS};
    return fl_create(path, GENERIC_READ, flags[hint], handle);
}

#define fl_close(handle) ((void)CloseHandle((HANDLE)(handle)))
#define fl_since_1970(ticks) \
    ((int64_t)(((uint64_t)(ticks).QuadPart - 116444736000000000u) * 100))

static inline int fl_stamps_of_handle(intptr_t handle, fl_stamps *stamps) {
    BY_HANDLE_FILE_INFORMATION file;
    FILE_BASIC_INFO times;
    memset(stamps, 0, sizeof *stamps);
    stamps->kind = FL_SPECIAL;
    if (GetFileType((HANDLE)handle) != FILE_TYPE_DISK) return 0;
    if (!GetFileInformationByHandle((HANDLE)handle, &file) ||
        !GetFileInformationByHandleEx((HANDLE)handle, FileBasicInfo, &times, sizeof times))
        return fl_last_error();
    stamps->size = (int64_t)file.nFileSizeHigh << 32 | file.nFileSizeLow;
    stamps->modified = fl_since_1970(times.LastWriteTime);
    stamps->changed = fl_since_1970(times.ChangeTime);
    stamps->inode = (uint64_t)file.nFileIndexHigh << 32 | file.nFileIndexLow;
    stamps->attributes = (uint64_t)file.nNumberOfLinks << 32 | file.dwFileAttributes;
    stamps->kind = file.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? FL_FOLDER : FL_REGULAR;
    return 0;
}

static inline int fl_stamps_of_path(const char *path, fl_stamps *stamps) {
    intptr_t handle;
    int status = fl_create(path, FILE_READ_ATTRIBUTES, FILE_FLAG_BACKUP_SEMANTICS, &handle);
    if (status) return status;
    status = fl_stamps_of_handle(handle, stamps);
    fl_close(handle);
    return status;
}

static inline void *fl_map(intptr_t handle, int64_t size) {
    HANDLE section = CreateFileMappingW((HANDLE)handle, NULL, PAGE_READONLY, 0, 0, NULL);
    void *pages = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, (SIZE_T)size) : NULL;
    if (section) CloseHandle(section);
    return pages;
}

#define fl_unmap(pages, size) ((void)UnmapViewOfFile(pages))
#define fl_address_space_left() INT64_MAX
#define fl_most_descriptors() INT64_MAX

static inline double fl_seconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}
#else
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define FL_WIDE_PATHS 0
#define FL_SHARES_HANDLES 1
#define FL_MAPS_FREELY 1

static inline int fl_open(const char *path, int hint, intptr_t *handle) {
    /* A pipe that was put in the file's place would hang a blocking open. But a regular file that
     * a file server has leased refuses any other kind, so that one is tried again. */
    int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK, descriptor;
    while ((descriptor = open(path, flags)) < 0) {
        if (errno == EWOULDBLOCK && flags & O_NONBLOCK)
            flags &= ~O_NONBLOCK;
        else if (errno != EINTR)
            return -errno;
    }
    /* A hint that fails is only a hint. macOS has no posix_fadvise. */
#ifdef F_RDAHEAD
    if (hint) fcntl(descriptor, F_RDAHEAD, hint == FL_SCAN_HINT);
#else
    if (hint)
        posix_fadvise(descriptor, 0, 0,
                      hint == FL_SCAN_HINT ? POSIX_FADV_SEQUENTIAL : POSIX_FADV_RANDOM);
#endif
    *handle = descriptor;
    return 0;
}

#define fl_close(handle) ((void)close((int)(handle)))

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif
#define fl_nanoseconds(time) ((int64_t)((uint64_t)(time).tv_sec * 1000000000 + (time).tv_nsec))

static inline int fl_take_stamps(int failed, const struct stat *file, fl_stamps *stamps) {
    memset(stamps, 0, sizeof *stamps);
    if (failed) return -errno;
    stamps->size = file->st_size;
    stamps->modified = fl_nanoseconds(file->st_mtim);
    stamps->changed = fl_nanoseconds(file->st_ctim);
    stamps->inode = file->st_ino;
    stamps->attributes = file->st_mode;
    stamps->attributes = stamps->attributes * 1000003 + file->st_uid;
    stamps->attributes = stamps->attributes * 1000003 + file->st_gid;
    stamps->attributes = stamps->attributes * 1000003 + file->st_nlink;
    stamps->kind =
        S_ISREG(file->st_mode) ? FL_REGULAR : S_ISDIR(file->st_mode) ? FL_FOLDER : FL_SPECIAL;
    return 0;
}

static inline int fl_stamps_of_handle(intptr_t handle, fl_stamps *stamps) {
    struct stat file;
    return fl_take_stamps(fstat((int)handle, &file), &file, stamps);
}

static inline int fl_stamps_of_path(const char *path, fl_stamps *stamps) {
    struct stat file;
    return fl_take_stamps(stat(path, &file), &file, stamps);
}

/* Maps the start of a file for gathers. Returns NULL where it can't. */
static inline void *fl_map(intptr_t handle, int64_t size) {
    void *pages = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, (int)handle, 0);
    if (pages == MAP_FAILED) return NULL;
    madvise(pages, (size_t)size, MADV_RANDOM);
    return pages;
}

#define fl_unmap(pages, size) ((void)munmap(pages, (size_t)(size)))

static inline int64_t fl_limit(int resource) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) || limit.rlim_cur >= (rlim_t)INT64_MAX) return INT64_MAX;
    return (int64_t)limit.rlim_cur;
}

#define fl_most_descriptors() fl_limit(RLIMIT_NOFILE)

/* How many more bytes `ulimit -v` allows. Only Linux says how many are in use. */
static inline int64_t fl_address_space_left(void) {
    int64_t limit = fl_limit(RLIMIT_AS), used = 0;
    char pages[32] = {0};
    intptr_t handle = -1;
    if (limit == INT64_MAX || fl_open("/proc/self/statm", FL_NO_HINT, &handle)) return limit;
    if (read((int)handle, pages, sizeof pages - 1) > 0) used = atoll(pages) * sysconf(_SC_PAGESIZE);
    fl_close(handle);
    return used < limit ? limit - used : 0;
}

static inline double fl_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
#endif

#endif

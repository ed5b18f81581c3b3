"""Reading whole files by path, where there are too many to keep an object for each."""

from libc.stdint cimport int64_t, intptr_t, uint8_t
from libc.string cimport memcpy

from fastload._kernels.system cimport (
    FL_NO_HINT, FL_REGULAR, FL_WIDE_PATHS, fl_close, fl_open, fl_read_at, fl_stamps,
    fl_stamps_of_handle, fl_stamps_of_path)

# Why a file can't be read, besides a negative status, which is minus the system's error.
cdef enum:
    IRREGULAR = 1
    RESIZED = 2

NOT_A_FILE, CHANGED_SIZE = IRREGULAR, RESIZED
# Whether paths are UTF-16. Otherwise they are as `os.fsencode` gives them.
WIDE_PATHS = bool(FL_WIDE_PATHS)


cdef class Paths:
    """File i is at `prefix` followed by names[offsets[i]:offsets[i + 1]], which ends in a null.

    The methods return (i, status) for the first of `rows` that failed, or else None. The caller
    checks every index and size.
    """

    cdef bytes prefix
    cdef const uint8_t[::1] names
    cdef const int64_t[::1] offsets
    cdef int64_t longest

    def __cinit__(self, bytes prefix not None, const uint8_t[::1] names,
                  const int64_t[::1] offsets):
        cdef int64_t i
        self.prefix, self.names, self.offsets = prefix, names, offsets
        for i in range(offsets.shape[0] - 1):
            self.longest = max(self.longest, offsets[i + 1] - offsets[i])

    cdef const char* spell(self, int64_t row, char* path, int64_t start) noexcept nogil:
        """Write a file's name after the `start` bytes of the prefix."""
        cdef int64_t size = self.offsets[row + 1] - self.offsets[row]
        memcpy(path + start, &self.names[self.offsets[row]], size)
        return path

    def measure(self, const int64_t[:] rows, int64_t[:] sizes):
        """Set sizes[i] to the size of file rows[i]."""
        cdef char[::1] path = bytearray(self.prefix + bytes(self.longest))
        cdef int64_t i = 0, status = 0, start = len(self.prefix)
        cdef fl_stamps stamps
        with nogil:
            for i in range(rows.shape[0]):
                status = fl_stamps_of_path(self.spell(rows[i], &path[0], start), &stamps)
                if not status and stamps.kind != FL_REGULAR:
                    status = IRREGULAR
                if status:
                    break
                sizes[i] = stamps.size
        return (i, status) if status else None

    def read(self, const int64_t[:] rows, const int64_t[:] offsets, uint8_t[::1] data):
        """Read file rows[i] into data[offsets[i]:offsets[i + 1]], which it must fill exactly."""
        cdef char[::1] path = bytearray(self.prefix + bytes(self.longest))
        cdef int64_t i = 0, size, status = 0, start = len(self.prefix)
        with nogil:
            for i in range(rows.shape[0]):
                size = offsets[i + 1] - offsets[i]
                if size:
                    status = read_whole(
                        self.spell(rows[i], &path[0], start), <char*>&data[offsets[i]], size)
                if status:
                    break
        return (i, status) if status else None


cdef int64_t read_whole(const char* path, char* into, int64_t size) noexcept nogil:
    cdef intptr_t handle = -1
    cdef fl_stamps stamps
    cdef int64_t got, status = fl_open(path, FL_NO_HINT, &handle)
    if status:
        return status
    got = fl_read_at(handle, into, size, 0)
    status = got if got < 0 else fl_stamps_of_handle(handle, &stamps)
    fl_close(handle)
    if not status and (got != size or stamps.size != size):
        return RESIZED
    return status

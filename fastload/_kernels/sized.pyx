"""Walk records in which earlier fields give the sizes of later ones."""

cimport cython
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from fastload._kernels.cursor cimport Cursor, cut, left, over, take
from fastload._kernels.native cimport fl_swap64

# The columns of a plan, which has a row per field. From SIZED_BY on come field numbers, then -1.
cdef enum:
    SIZE, ALIGNMENT, ROLE, SIZED_BY
# A role's bits.
cdef enum:
    GIVES_SIZE = 1
    SIGNED = 2
    SWAPPED = 4

cdef int64_t LONGEST = <int64_t>1 << 31


cdef inline int64_t read_size(Cursor body, int64_t role) noexcept nogil:
    """The value of a size field, or -1 if it is negative or absurd."""
    cdef int64_t bits = 8 * left(&body)
    cdef uint64_t value = 0
    memcpy(&value, body.at, left(&body))
    if role & SWAPPED:
        value = fl_swap64(value) >> (64 - bits)
    if role & SIGNED and value >> (bits - 1) or value > <uint64_t>LONGEST:
        return -1
    return value


@cython.final
cdef class Walker:
    """Walks records by a plan. It holds one record's fields, so each thread needs its own."""

    cdef const int64_t[:, ::1] plan
    cdef int64_t alignment
    cdef int64_t* starts
    cdef int64_t* values

    def __cinit__(self, plan, int64_t alignment):
        self.plan, self.alignment = plan, alignment
        self.starts = <int64_t*>malloc(2 * self.plan.shape[0] * sizeof(int64_t))
        if not self.starts:
            raise MemoryError
        self.values = self.starts + self.plan.shape[0]

    def __dealloc__(self):
        free(self.starts)

    cdef int64_t walk(self, Cursor record) noexcept nogil:
        """The bytes that a record needs, as far as is known; 0 if a size is impossible."""
        cdef int64_t f, k, size, end = 0
        cdef Cursor body
        for f in range(self.plan.shape[0]):
            size, k = self.plan[f, SIZE], SIZED_BY
            while self.plan[f, k] >= 0:
                size = min(size, LONGEST + 1) * self.values[self.plan[f, k]]
                k += 1
            self.starts[f] = end = end + (-end & (self.plan[f, ALIGNMENT] - 1))
            end += size
            if end > LONGEST:
                return 0
            if self.plan[f, ROLE] & GIVES_SIZE:
                if not cut(record, end - size, end, &body):
                    return end
                self.values[f] = read_size(body, self.plan[f, ROLE])
                if self.values[f] < 0:
                    return 0
        return end + (-end & (self.alignment - 1))

    def find_records(self, const uint8_t[::1] data, int64_t[::1] ends):
        """As `tfrecord.find_records`."""
        cdef Cursor record, rest = over(data)
        cdef int64_t count = 0, size
        with nogil:
            size = self.walk(rest)
            while size and count < ends.shape[0] and take(&rest, size, &record):
                ends[count] = data.shape[0] - left(&rest)
                count += 1
                size = self.walk(rest)
        return count, size

    def find_fields(self, const uint8_t[::1] data, const int64_t[::1] starts,
                    const int64_t[::1] ends, int64_t[:, ::1] positions, int64_t[:, ::1] values):
        """Fill in each field's position, and each size field's value, by field and record.

        Return the first record that doesn't have the size it was found with, or -1.
        """
        cdef Cursor record, whole = over(data)
        cdef int64_t i, f, wrong = -1
        with nogil:
            for i in range(starts.shape[0]):
                if not (cut(whole, starts[i], ends[i], &record)
                        and 0 < self.walk(record) == left(&record)):
                    wrong = i
                    break
                for f in range(self.plan.shape[0]):
                    positions[f, i] = starts[i] + self.starts[f]
                    if self.plan[f, ROLE] & GIVES_SIZE:
                        values[f, i] = self.values[f]
        return wrong

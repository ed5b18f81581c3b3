"""From a table's row numbers to the places of those rows in its shards."""

from numpy import bincount, empty, int64

cimport cython
from cpython.buffer cimport PyBuffer_Release
from libc.stdint cimport int64_t
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memset

# Fewer rows take less time than getting the GIL back would.
cdef int64_t WORTH_RELEASING = 2048


@cython.final
cdef class Ranges:
    """Entry i is `counts[i]` records from byte `positions[i]` of shard `shards[i]`.

    They go to the rows from `places[i]` on. An integer stands for the same everywhere or, as
    `places`, for the first of consecutive rows. An entry's records are `step` records apart, and
    with a negative step they fill their rows from the back. `scans` says that the system should
    read ahead.
    """

    def __init__(self, shards, positions, counts, places, int64_t step=1, bint scans=False):
        self.shards, self.positions, self.counts, self.places = shards, positions, counts, places
        self.step, self.scans = step, scans


def by_shard(Ranges ranges not None):
    """The entries of each shard next to each other, since a file is checked at every visit.

    Within a shard they keep their order, so this costs much less than sorting them.
    """
    cdef Numbers counts, places
    cdef const int64_t[::1] shards = ranges.shards, positions = ranges.positions
    cdef int64_t i, at, place, count = shards.shape[0]
    if not count or ranges.shards.min() < 0:
        return ranges
    cdef int64_t[::1] ends = bincount(ranges.shards).cumsum()
    result = empty((4, count), int64)
    cdef int64_t[:, ::1] out = result
    memset(&counts, 0, sizeof(counts))
    memset(&places, 0, sizeof(places))
    try:
        if (positions.shape[0] != count or bind(&counts, ranges.counts) not in (-1, count)
                or bind(&places, ranges.places) not in (-1, count)):
            raise ValueError("the ranges' arrays differ in length")
        place = places.only
        for i in range(count):
            place += number(&counts, i)
        for i in range(count - 1, -1, -1):
            place -= number(&counts, i)
            at = ends[shards[i]] = ends[shards[i]] - 1
            out[0, at], out[1, at], out[2, at] = shards[i], positions[i], number(&counts, i)
            out[3, at] = places.each[i] if places.each else place
        return ranges_of(result[0], result[1], result[2] if counts.each else counts.only, result[3])
    finally:
        PyBuffer_Release(&counts.view)
        PyBuffer_Release(&places.view)


# A run of rows, and where it is wanted.
cdef struct Request:
    int64_t row, count, place


@cython.final
@cython.no_gc  # As for Origin.
cdef class Locator:
    """Shard k has the rows from `starts[k]` to `starts[k + 1]`.

    Its row r lies at `bases[k] + r * stride`. Given `tables`, it lies at `tables[k][r]` instead,
    up to `tables[k][r + 1]`, and the counts that come back are of bytes.
    """

    cdef readonly object starts
    cdef Numbers first_rows, bases
    cdef Numbers* tables
    cdef int64_t shards, stride

    def __cinit__(self, starts, bases=0, int64_t stride=1, list tables=None):
        cdef int64_t k
        self.starts, self.stride = starts, stride
        self.shards = bind(&self.first_rows, starts) - 1
        if self.shards < 1 or bind(&self.bases, bases) not in (-1, self.shards):
            raise ValueError("every shard needs a start and a base")
        if tables is not None:
            self.tables = <Numbers*>calloc(self.shards, sizeof(Numbers))
            if not self.tables:
                raise MemoryError
            for k in range(self.shards):
                if bind(&self.tables[k], tables[k]) <= self.start(k + 1) - self.start(k):
                    raise ValueError("a table lacks some of its shard's rows")

    def __dealloc__(self):
        cdef int64_t k
        for k in range(self.shards if self.tables else 0):
            PyBuffer_Release(&self.tables[k].view)
        free(self.tables)
        PyBuffer_Release(&self.first_rows.view)
        PyBuffer_Release(&self.bases.view)

    cdef inline int64_t start(self, int64_t shard) noexcept nogil:
        return self.first_rows.each[shard]

    cdef inline int64_t shard_of(self, int64_t row) noexcept nogil:
        """The last shard that starts at or before `row`. Random rows would mislead a branch."""
        cdef int64_t half, shard = 0, count = self.shards
        while count > 1:
            half = count // 2
            shard += half * (self.start(shard + half) <= row)
            count -= half
        return shard

    cdef int64_t divide(self, Request run, int64_t step, int64_t* out, int64_t room) noexcept nogil:
        """Write a run's entries to four rows that are `room` apart. Return their number."""
        cdef int64_t shard, row, count, position, entries = 0, apart = max(step, -step)
        while run.count:
            shard = self.shard_of(run.row)
            row, count = run.row - self.start(shard), run.count
            if count > 1:
                count = min(count, (self.start(shard + 1) - run.row - 1) // apart + 1)
            run.row, run.count = run.row + count * apart * (count < run.count), run.count - count
            if out:
                position = number(&self.bases, shard) + row * self.stride
                if self.tables:
                    position = self.tables[shard].each[row]
                out[0], out[room] = shard, position
                out[2 * room] = self.tables[shard].each[row + count] - position if (
                    self.tables) else count
                out[3 * room] = run.place + run.count if step < 0 else run.place
                out += 1
            run.place += count * (step > 0)
            entries += 1
        return entries

    def locate(self, rows, places, bint sort=True):
        """Locate a range, an array of rows, or runs of them (`starts` and `counts`).

        `places` is as in `Ranges`, with one for each row of an array or each run. Sorting puts
        entries in file order, where neighbours share a read and a disk seeks less.
        """
        cdef Numbers[3] given
        cdef int64_t count, step = 1
        cdef Request* runs = NULL
        cdef Ranges ranges
        counts = 1
        if type(rows) is range:
            counts, step = len(rows), rows.step
            rows = rows[counts - 1] if step < 0 and counts else rows.start
        elif hasattr(rows, "counts"):
            rows, counts = rows.starts, rows.counts
        memset(given, 0, sizeof(given))
        try:
            count = abs(bind(&given[0], rows))
            if bind(&given[1], counts) not in (-1, count) or bind(&given[2], places) not in (
                    -1, count):
                raise ValueError("rows, counts and places differ in length")
            if self.shards == 1 and not (sort or self.tables) and given[0].each:
                return self.in_place(&given[0], &given[1], count, counts, places)
            if given[0].each and given[1].only == 1 and not (given[1].each or sort or self.tables):
                return self.singles(&given[0], count, places)
            runs = <Request*>malloc((2 * count + 1) * sizeof(Request))
            if not runs:
                raise MemoryError
            ranges = self.entries(given, runs, count, step, sort)
            ranges.scans = not given[0].each
            return ranges
        finally:
            free(runs)
            for count in range(3):
                PyBuffer_Release(&given[count].view)

    cdef inline bint holds(self, int64_t row, int64_t count, int64_t step) noexcept nogil:
        return not count or count > 0 and 0 <= row < self.start(self.shards) - (count - 1) * step

    cdef Ranges in_place(self, Numbers* rows, Numbers* sizes, int64_t count, counts, places):
        """With one shard and no sorting, only the positions are new."""
        cdef Numbers out
        cdef int64_t i, base = number(&self.bases, 0)
        positions = empty(count, int64)
        bind(&out, positions)
        PyBuffer_Release(&out.view)
        for i in range(count):
            if not self.holds(rows.each[i], number(sizes, i), 1):
                raise IndexError("a row lies outside the table")
            (<int64_t*>out.each)[i] = base + rows.each[i] * self.stride
        return ranges_of(0, positions, counts, places)

    cdef Ranges singles(self, Numbers* rows, int64_t count, places):
        """Single rows that needn't be sorted keep their places."""
        found = empty((2, count), int64)
        cdef int64_t[:, ::1] out = found
        if count < WORTH_RELEASING:
            self.find(rows.each, out)
        else:
            with nogil:
                self.find(rows.each, out)
        return ranges_of(found[0], found[1], 1, places)

    cdef int find(self, const int64_t* rows, int64_t[:, ::1] out) except -1 nogil:
        """Write each row's shard and position."""
        cdef int64_t i, shard
        for i in range(out.shape[1]):
            if not self.holds(rows[i], 1, 1):
                raise IndexError("a row lies outside the table")
            out[0, i] = shard = self.shard_of(rows[i])
            out[1, i] = number(&self.bases, shard) + (rows[i] - self.start(shard)) * self.stride
        return 0

    cdef Ranges entries(self, Numbers* given, Request* runs, int64_t count, int64_t step,
                        bint sort):
        cdef int64_t i, total = 0, place = given[2].only
        cdef bint ascending = True, singles = not (given[1].each or self.tables)
        cdef Numbers out
        cdef Ranges ranges
        for i in range(count):
            runs[i] = Request(number(&given[0], i), number(&given[1], i), place)
            if given[2].each:
                runs[i].place = given[2].each[i]
            if not self.holds(runs[i].row, runs[i].count, abs(step)):
                raise IndexError("a row lies outside the table")
            place += runs[i].count
            ascending &= i == 0 or runs[i - 1].row <= runs[i].row
            total += 1 if runs[i].count == 1 else self.divide(runs[i], step, NULL, 0)
        result = empty((4, total), int64)
        PyObject_GetBuffer(result, &out.view, PyBUF_C_CONTIGUOUS)
        if count < WORTH_RELEASING:
            self.write(runs, count, step, sort and not ascending, <int64_t*>out.view.buf, total)
        else:
            with nogil:
                self.write(runs, count, step, sort and not ascending, <int64_t*>out.view.buf, total)
        PyBuffer_Release(&out.view)
        counts = 1 if singles and given[1].only == 1 else result[2]
        ranges = ranges_of(result[0], result[1], counts, result[3])
        ranges.step = step
        return ranges

    cdef void write(self, Request* runs, int64_t count, int64_t step, bint sort, int64_t* out,
                    int64_t room) noexcept nogil:
        cdef int64_t i
        if sort:
            runs = by_row(runs, runs + count, count, self.start(self.shards))
        for i in range(count):
            out += self.divide(runs[i], step, out, room)


cdef Request* by_row(Request* runs, Request* spare, int64_t count, int64_t limit) noexcept nogil:
    """Radix sort of runs whose rows are below `limit`. The result is in one of the two arrays."""
    cdef int64_t i, digit
    cdef int64_t[257] places
    cdef int shift = 0
    while shift < 64 and (limit - 1) >> shift:
        memset(places, 0, sizeof(places))
        for i in range(count):
            places[(runs[i].row >> shift & 255) + 1] += 1
        for digit in range(256):
            places[digit + 1] += places[digit]
        for i in range(count):
            digit = runs[i].row >> shift & 255
            spare[places[digit]] = runs[i]
            places[digit] += 1
        runs, spare, shift = spare, runs, shift + 8
    return runs

"""Fitting whole documents into rows of one size, by best-fit decreasing.

A table of parts has three int32 columns: a document, the values to skip in it, and the values to
take. Saved batch state relies on the exact rows: tests/views/test_whole_packing.py pins them.
"""

from numpy import array, empty, int32, int64, uint64, zeros

from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.string cimport memset

from fastload._kernels.feistel cimport Network, arrange, walk
from fastload._kernels.native cimport mix
from fastload._kernels.sorting cimport length_of, longest_first, number_of, pair


cdef extern from "c/ramp.h" nogil:
    void fl_choose_ramp()
    void fl_ramp(int32_t* target, int32_t count)

fl_choose_ramp()

cdef enum:
    DOCUMENT, SKIP, COUNT

cdef enum:
    # Parts are fitted a stretch at a time, which ends once it has this many rows' worth of values,
    # or this many parts. So a row's documents are stored near each other, and memory is bounded.
    STRETCH_ROWS = 8192
    STRETCH_PARTS = 1 << 19


def list_parts(const int32_t[::1] lengths, int64_t size, int64_t count):
    """The `count` parts of these documents, in order and at most `size` long. None is empty."""
    cdef int64_t document, skip, done = 0
    cdef int32_t[:, ::1] parts
    parts = result = empty((count, 3), int32)
    with nogil:
        for document in range(lengths.shape[0]):
            skip = 0
            while skip < lengths[document] and done < count:
                parts[done, DOCUMENT] = document
                parts[done, SKIP] = skip
                parts[done, COUNT] = min(size, lengths[document] - skip)
                skip += size
                done += 1
    return result[:done]


def fit(int32_t[:, ::1] parts, int64_t first, int64_t size):
    """Arrange the stretch that begins at `first` row by row, and return where each row ends.

    The rows come in a fixed shuffled order, and each has its parts in the order that they had.
    """
    cdef int64_t i, row, rows, count = stretch_length(parts, first, size)
    cdef const int32_t[:, ::1] given = array(parts[first : first + count])
    cdef uint64_t[:, ::1] scratch = empty((4, count), uint64)
    cdef int32_t[::1] row_of = empty(count, int32), ends
    cdef uint64_t* shuffled = &scratch[0, 0]
    cdef uint64_t* pairs
    cdef Network network
    with nogil:
        for i in range(count):
            scratch[0, i] = pair(given[i, COUNT], i)
        pairs = longest_first(&scratch[0, 0], &scratch[1, 0], count)
        rows = best_fit(pairs, count, size, &scratch[2, 0], &scratch[3, 0], &row_of[0])
    ends = result = zeros(rows, int32)
    with nogil:
        arrange(&network, rows, mix(mix(rows) ^ first))
        for row in range(rows):
            shuffled[row] = walk(&network, row)
        for i in range(count):
            ends[shuffled[row_of[i]]] += 1
        # Each row's entry becomes its start, and moves to its end as its parts are placed.
        for row in range(rows):
            first += ends[row]
            ends[row] = first - ends[row]
        for i in range(count):
            row = shuffled[row_of[i]]
            parts[ends[row], DOCUMENT] = given[i, DOCUMENT]
            parts[ends[row], SKIP] = given[i, SKIP]
            parts[ends[row], COUNT] = given[i, COUNT]
            ends[row] += 1
    return result


cdef int64_t stretch_length(int32_t[:, ::1] parts, int64_t first, int64_t size) except -1:
    cdef int64_t count = 0, values = 0
    if not 0 <= first < parts.shape[0]:
        raise IndexError("the stretch has no parts")
    while first + count < parts.shape[0] and count < STRETCH_PARTS and values < STRETCH_ROWS * size:
        values += parts[first + count, COUNT]
        count += 1
    return count


cdef int64_t best_fit(const uint64_t* pairs, int64_t count, int64_t size, uint64_t* roomy,
                      uint64_t* tight, int32_t* row_of) noexcept nogil:
    """Put each part, longest first, in the fullest row that has room. Return the number of rows.

    Rows are pairs of their room and their number. Those too full for the current part wait in the
    heap `tight`. They leave it in descending order, so the stack `roomy` has the best fit on top.
    """
    cdef int64_t i, length, rows = 0, stacked = 0, waiting = 0
    cdef uint64_t best
    for i in range(count):
        length = length_of(pairs[i])
        while waiting and length_of(tight[0]) >= length:
            roomy[stacked] = pop(tight, waiting)
            stacked += 1
            waiting -= 1
        if stacked:
            stacked -= 1
            best = roomy[stacked]
        else:
            best = pair(size, rows)
            rows += 1
        row_of[number_of(pairs[i])] = number_of(best)
        best -= pair(length, 0)
        if length_of(best) >= length:
            roomy[stacked] = best
            stacked += 1
        elif length_of(best):
            push(tight, waiting, best)
            waiting += 1
    return rows


cdef inline void push(uint64_t* heap, int64_t count, uint64_t value) noexcept nogil:
    cdef int64_t at = count
    while at and heap[(at - 1) // 2] < value:
        heap[at] = heap[(at - 1) // 2]
        at = (at - 1) // 2
    heap[at] = value


cdef inline uint64_t pop(uint64_t* heap, int64_t count) noexcept nogil:
    """Take the greatest of the heap's `count` values."""
    cdef uint64_t greatest = heap[0], last = heap[count - 1]
    cdef int64_t at = 0, child = 1
    while child < count - 1:
        if heap[child + 1] > heap[child]:
            child += 1
        if heap[child] <= last:
            break
        heap[at] = heap[child]
        at = child
        child = 2 * at + 1
    heap[at] = last
    return greatest


def lay_out(const int32_t[:, ::1] parts, const int32_t[::1] starts, const int64_t[::1] rows,
            const int64_t[::1] places, int64_t size):
    """These rows' parts as four arrays: documents, skips, counts and places.

    Row r has the parts from `starts[r]` to `starts[r + 1]`.
    """
    cdef int64_t i, part, at, done = 0
    cdef int64_t[:, ::1] out
    if rows.shape[0] != places.shape[0]:
        raise ValueError("every row needs a place")
    for i in range(rows.shape[0]):
        if not 0 <= rows[i] < starts.shape[0] - 1:
            raise IndexError("a row lies outside the documents")
        done += starts[rows[i] + 1] - starts[rows[i]]
    out = found = empty((4, done), int64)
    done = 0
    for i in range(rows.shape[0]):
        at = places[i] * size
        for part in range(starts[rows[i]], starts[rows[i] + 1]):
            out[0, done] = parts[part, DOCUMENT]
            out[1, done] = parts[part, SKIP]
            out[2, done] = parts[part, COUNT]
            out[3, done] = at
            at += parts[part, COUNT]
            done += 1
    return found


cdef inline int64_t gap_after(const int64_t[::1] counts, const int64_t[::1] places, int64_t i,
                              int64_t size) noexcept nogil:
    """The filler that follows a part, which only a row's last part has."""
    if i + 1 < places.shape[0] and places[i + 1] % size:
        return 0
    return size - places[i] % size - counts[i]


def gaps_after(const int64_t[::1] counts, const int64_t[::1] places, int64_t size):
    """The place and the count of the filler after each part that `lay_out` gave."""
    cdef int64_t i
    cdef int64_t[:, ::1] gaps
    if counts.shape[0] != places.shape[0] or size < 1:
        raise ValueError("every part needs a count and a place")
    gaps = result = empty((2, counts.shape[0]), int64)
    for i in range(counts.shape[0]):
        gaps[0, i] = places[i] + counts[i]
        gaps[1, i] = gap_after(counts, places, i, size)
    return result


def number_parts(int32_t[::1] positions, int32_t[::1] segments, const int64_t[::1] counts,
                 const int64_t[::1] places, int64_t size):
    """Write the positions and segments of the rows that `lay_out` gave. Either may be None."""
    cdef int64_t i, k, count, gap, room = 1LL << 62
    cdef int32_t segment = 0
    cdef int32_t* target
    cdef bint has_positions = positions is not None, has_segments = segments is not None
    if has_positions:
        room = positions.shape[0]
    if has_segments:
        room = min(room, segments.shape[0])
    if counts.shape[0] != places.shape[0] or size < 1:
        raise ValueError("every part needs a count and a place")
    with nogil:
        for i in range(counts.shape[0]):
            count = counts[i]
            gap = gap_after(counts, places, i, size)
            if count < 1 or gap < 0 or not 0 <= places[i] <= room - count - gap:
                raise IndexError("a part lies outside its target")
            segment = segment + 1 if places[i] % size else 1
            if has_positions:
                target = &positions[places[i]]
                fl_ramp(target, <int32_t>count)
                memset(target + count, 0, gap * sizeof(int32_t))
            if has_segments:
                target = &segments[places[i]]
                for k in range(count):
                    target[k] = segment
                memset(target + count, 0, gap * sizeof(int32_t))

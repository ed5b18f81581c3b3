"""Sorting records by length, and cutting them into batches.

Saved batch state relies on the exact output: tests/batching/test_by_length.py pins it.
"""

from numpy import empty, int64, uint64

from libc.stdint cimport UINT32_MAX, int64_t, uint64_t

from fastload._kernels.sorting cimport longest_first, number_of, pair


def group(const int64_t[::1] lengths, const int64_t[::1] rows, int64_t most_rows, int64_t budget):
    """These rows, longest first, and where each batch of them starts, then their number.

    A batch has as many rows as keep their count times the longest within `budget`, and at least 1.
    """
    cdef int64_t i, fitting, at = 0, batches = 0, count = rows.shape[0]
    cdef uint64_t[:, ::1] scratch = empty((2, count), uint64)
    cdef int64_t[::1] order, cuts
    cdef uint64_t* pairs
    if not 0 < count <= UINT32_MAX or most_rows < 1:
        raise ValueError("there must be some rows, and room for them")
    order = ordered = empty(count, int64)
    cuts = starts = empty(count + 1, int64)
    with nogil:
        for i in range(count):
            if not 0 <= rows[i] < lengths.shape[0]:
                raise IndexError("a row has no length")
            scratch[0, i] = pair(min(lengths[rows[i]], <int64_t>UINT32_MAX), i)
        pairs = longest_first(&scratch[0, 0], &scratch[1, 0], count)
        for i in range(count):
            order[i] = rows[number_of(pairs[i])]
        while at < count:
            cuts[batches] = at
            batches += 1
            fitting = budget // max(1, lengths[order[at]])
            at += max(1, min(fitting, most_rows, count - at))
        cuts[batches] = count
    return ordered, starts[: batches + 1].tolist()

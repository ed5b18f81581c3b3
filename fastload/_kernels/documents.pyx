"""Cutting rows of one size out of documents that lie end to end."""

from numpy import empty, int64, zeros

from libc.stdint cimport int32_t, int64_t


cdef extern from "c/ramp.h" nogil:
    void fl_choose_ramp()
    void fl_ramp(int32_t* target, int32_t count)

fl_choose_ramp()

cdef enum:
    # Fewer rows, or values, take less time than getting the GIL back would.
    MANY_ROWS = 64
    MANY_VALUES = 1 << 16


cdef struct Cuts:
    const int64_t* offsets
    const int64_t* rows
    const int64_t* places
    int64_t* firsts  # the document in which each row starts
    int64_t documents, count, size, step


def parts_of(const int64_t[::1] offsets, const int64_t[::1] rows, const int64_t[::1] places,
             int64_t size, int64_t step):
    """The parts that fill these rows, as four arrays: documents, skips, counts and places.

    Document d has the values from `offsets[d]` to `offsets[d + 1]`, and row r has `size` values
    from `r * step` on. Row `rows[i]` goes to `places[i]`, and its parts' places count values.
    """
    cdef Cuts cuts
    cdef int64_t[:, ::1] parts
    cdef int64_t[::1] firsts = zeros(rows.shape[0], int64)
    if not offsets.shape[0] or rows.shape[0] != places.shape[0] or size < 1 or step < 1:
        raise ValueError("every row needs a place, a size and a step")
    if not rows.shape[0]:
        return empty((4, 0), int64)
    cuts = Cuts(&offsets[0], &rows[0], &places[0], &firsts[0], offsets.shape[0] - 1, rows.shape[0],
                size, step)
    parts = result = empty((4, cut_all(&cuts, NULL, 0)), int64)
    cut_all(&cuts, &parts[0, 0], parts.shape[1])
    return result


cdef int64_t cut_all(Cuts* cuts, int64_t* out, int64_t room) except -1:
    cdef int64_t total
    if cuts.count < MANY_ROWS:
        return cut(cuts, out, room)
    with nogil:
        total = cut(cuts, out, room)
    return total


cdef int64_t cut(Cuts* cuts, int64_t* out, int64_t room) except -1 nogil:
    """Count the parts. Called again, write them to four rows of `out` that are `room` apart."""
    cdef int64_t i, start, at, document, count, total = 0
    if not out:
        find_firsts(cuts)
    for i in range(cuts.count):
        at = start = cuts.rows[i] * cuts.step
        document = cuts.firsts[i]
        while at < start + cuts.size:
            if cuts.offsets[document + 1] == at:
                # Any number of empty documents may follow.
                document = 0
                search(cuts, &at, 1, &document, 1)
            count = min(cuts.offsets[document + 1], start + cuts.size) - at
            if out:
                out[total], out[room + total] = document, at - cuts.offsets[document]
                out[2 * room + total] = count
                out[3 * room + total] = cuts.places[i] * cuts.size + at - start
            at, document, total = at + count, document + 1, total + 1
    return total


cdef int find_firsts(Cuts* cuts) except -1 nogil:
    cdef int64_t i, latest = cuts.offsets[cuts.documents] - cuts.size
    cdef int64_t last_row = latest // cuts.step if latest >= 0 else -1
    for i in range(cuts.count):
        if not 0 <= cuts.rows[i] <= last_row:
            raise IndexError("a row lies outside the documents")
    search(cuts, cuts.rows, cuts.step, cuts.firsts, cuts.count)
    return 0


cdef inline void search(const Cuts* cuts, const int64_t* values, int64_t scale, int64_t* found,
                        int64_t count) noexcept nogil:
    """Move each of `found` from 0 to the last document that starts at or before its scaled value.

    The searches go in step, and without a branch, so that their waits for memory overlap.
    """
    cdef int64_t i, half, left = cuts.documents
    while left > 1:
        half = left // 2
        for i in range(count):
            found[i] += half * (cuts.offsets[found[i] + half] <= values[i] * scale)
        left -= half


def count_up(int32_t[::1] target, const int64_t[::1] counts, const int64_t[::1] places):
    """Write 0, 1, 2 and so on to the `counts[i]` values of `target` from each `places[i]`."""
    if counts.shape[0] != places.shape[0]:
        raise ValueError("every part needs a count and a place")
    if target.shape[0] < MANY_VALUES:
        number_parts(target, counts, places)
        return
    with nogil:
        number_parts(target, counts, places)


cdef int number_parts(int32_t[::1] target, const int64_t[::1] counts,
                      const int64_t[::1] places) except -1 nogil:
    cdef int64_t i
    for i in range(counts.shape[0]):
        if counts[i] < 1 or not 0 <= places[i] <= target.shape[0] - counts[i]:
            raise IndexError("a part lies outside its target")
        fl_ramp(&target[places[i]], <int32_t>counts[i])
    return 0

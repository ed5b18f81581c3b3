"""Put a table's scattered rows in file order, where neighbours share a read and a disk seeks less.

These keep the GIL: for a batch, the work takes less time than getting the GIL back would.
"""

from numpy import empty

from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset


def split(const int64_t[::1] rows, const int64_t[::1] starts, bint sort=True):
    """Divide `rows` among the shards that begin at the rows `starts`, which end with the total.

    Return the rows as their shards number them, the place of each in `rows`, and a list of
    (shard, start, stop) over those two arrays. Only a single shard can do without the `sort`.
    """
    cdef int64_t i, shard = 0, start = 0, count = rows.shape[0], total = starts[starts.shape[0] - 1]
    cdef list groups = []
    cdef bint ascending = True
    cdef int64_t[::1] spare
    both = empty((2, count), "int64")
    cdef int64_t[:, ::1] pairs = both
    for i in range(count):
        if not 0 <= rows[i] < total:
            raise IndexError("a row lies outside the table")
        pairs[0, i], pairs[1, i] = rows[i], i
        ascending &= i == 0 or rows[i - 1] <= rows[i]
    if not ascending and (sort or starts.shape[0] > 2):
        spare = empty(2 * count, "int64")
        sort_pairs(&pairs[0, 0], &spare[0], count, total)
    while start < count:
        shard, i = shard_of(starts, pairs[0, start], shard), start
        while i < count and pairs[0, i] < starts[shard + 1]:
            pairs[0, i] -= starts[shard]
            i += 1
        groups.append((shard, start, i))
        start = i
    return both[0], both[1], groups


def find_frames(const int64_t[::1] rows, list groups, list indexes, int64_t[::1] sizes):
    """Return where the rows that `split` gave lie in their shards, and fill in their sizes.

    `indexes` has each shard's offsets.
    """
    cdef const int64_t[::1] offsets
    cdef int64_t i, start, stop
    found = empty(rows.shape[0], "int64")
    cdef int64_t[::1] positions = found
    for shard, start, stop in groups:
        offsets = indexes[shard]
        for i in range(start, stop):
            positions[i], sizes[i] = offsets[rows[i]], offsets[rows[i] + 1] - offsets[rows[i]]
    return found


cdef int64_t shard_of(const int64_t[::1] starts, int64_t row, int64_t low) noexcept:
    cdef int64_t middle, high = starts.shape[0] - 1
    while high - low > 1:
        middle = (low + high) // 2
        if starts[middle] <= row:
            low = middle
        else:
            high = middle
    return low


cdef void sort_pairs(int64_t* pairs, int64_t* spare, int64_t count, int64_t limit) noexcept:
    """Radix sort of `count` keys below `limit`, which are followed by as many values."""
    cdef int64_t* result = pairs
    cdef int64_t i, place, digit
    cdef int64_t[257] places
    cdef int shift = 0
    while shift < 64 and (limit - 1) >> shift:
        memset(places, 0, sizeof(places))
        for i in range(count):
            places[(pairs[i] >> shift & 255) + 1] += 1
        for digit in range(256):
            places[digit + 1] += places[digit]
        for i in range(count):
            digit = pairs[i] >> shift & 255
            place, places[digit] = places[digit], places[digit] + 1
            spare[place], spare[count + place] = pairs[i], pairs[count + i]
        pairs, spare, shift = spare, pairs, shift + 8
    if pairs != result:
        memcpy(result, pairs, 2 * count * sizeof(int64_t))

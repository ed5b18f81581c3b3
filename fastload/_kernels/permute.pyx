"""A keyed permutation of range(n) that is computed one position at a time.

It is a Feistel network over the next power of two, walked until it lands below n. Saved batch
state relies on its exact output: tests/training/test_golden.py pins it.
"""

from libc.stdint cimport int64_t, uint64_t

from fastload._kernels.native cimport mix

cdef enum:
    ROUNDS = 8
    # Narrow networks are measurably biased, so tiny datasets walk a wider one.
    FEWEST_BITS = 12
    # Fewer positions take less time than getting the GIL back would.
    WORTH_RELEASING = 1024


def permute(int64_t[::1] positions, uint64_t n, key):
    """Replace each position by the row that stands there. `key` is a sequence of uint64."""
    cdef int bits = max(FEWEST_BITS, (int(n) - 1).bit_length()), r
    cdef uint64_t word, state = mix(n)
    cdef uint64_t[ROUNDS] keys
    for word in key:
        state = mix(state ^ word)
    for r in range(ROUNDS):
        keys[r] = state = mix(state)
    if positions.shape[0] < WORTH_RELEASING:
        walk(positions, n, bits, keys)
        return
    with nogil:
        walk(positions, n, bits, keys)


cdef int walk(int64_t[::1] positions, uint64_t n, int bits, const uint64_t* keys) except -1 nogil:
    cdef int r, split = bits // 2
    cdef uint64_t low_mask = (<uint64_t>1 << split) - 1
    cdef uint64_t high_mask = (<uint64_t>1 << (bits - split)) - 1
    cdef uint64_t low, high, row
    cdef int64_t i
    for i in range(positions.shape[0]):
        row = positions[i]
        if row >= n:
            raise IndexError("a position lies outside the permutation")
        while True:
            low, high = row & low_mask, row >> split
            # Adding, unlike xor, also reaches the odd permutations.
            for r in range(0, ROUNDS, 2):
                high = (high + mix(keys[r] ^ low)) & high_mask
                low = (low + mix(keys[r + 1] ^ high)) & low_mask
            row = high << split | low
            if row < n:
                break
        positions[i] = row
    return 0

"""Shuffling positions with the keyed permutation of `feistel.pxd`."""

from libc.stdint cimport int64_t, uint64_t

from fastload._kernels.feistel cimport ABREAST, Network, arrange, step, walk
from fastload._kernels.native cimport mix

cdef enum:
    # Fewer positions take less time than getting the GIL back would.
    WORTH_RELEASING = 256


def permute(int64_t[::1] positions, uint64_t n, key):
    """Replace each position by the row that stands there. `key` is a sequence of uint64."""
    cdef uint64_t word, state = mix(n)
    cdef Network network
    for word in key:
        state = mix(state ^ word)
    arrange(&network, n, state)
    if positions.shape[0] < WORTH_RELEASING:
        walk_all(&network, positions)
        return
    with nogil:
        walk_all(&network, positions)


cdef int walk_all(const Network* network, int64_t[::1] positions) except -1 nogil:
    cdef int64_t i, stepped = positions.shape[0] // ABREAST * ABREAST
    for i in range(positions.shape[0]):
        if <uint64_t>positions[i] >= network.n:
            raise IndexError("a position lies outside the permutation")
    for i in range(stepped // ABREAST):
        step(network, <uint64_t*>&positions[i * ABREAST], ABREAST)
    for i in range(positions.shape[0]):
        if i >= stepped or <uint64_t>positions[i] >= network.n:
            positions[i] = walk(network, positions[i])
    return 0

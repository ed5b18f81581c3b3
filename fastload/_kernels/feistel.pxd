# A keyed permutation of range(n) that is computed one position at a time.
#
# It is a Feistel network over the next power of two, walked until it lands below n. Saved batch
# state relies on its exact output, which golden tests pin.

from libc.stdint cimport uint64_t

from fastload._kernels.native cimport mix

cdef enum:
    ROUNDS = 8
    # Narrow networks are measurably biased, so tiny datasets walk a wider one.
    FEWEST_BITS = 12
    # Each round waits for the last, so this many positions go through the network side by side.
    ABREAST = 8


cdef struct Network:
    uint64_t n
    int bits
    uint64_t[ROUNDS] keys


cdef inline void arrange(Network* network, uint64_t n, uint64_t state) noexcept nogil:
    """`state` is `mix(n)`, with each word of the key then added by `mix(state ^ word)`."""
    cdef int r
    network.n, network.bits = n, FEWEST_BITS
    while network.bits < 63 and (n - 1) >> network.bits:
        network.bits += 1
    for r in range(ROUNDS):
        state = mix(state)
        network.keys[r] = state


cdef inline void step(const Network* network, uint64_t* rows, int count) noexcept nogil:
    """Send up to ABREAST values through the network once."""
    cdef int k, r, split = network.bits // 2
    cdef uint64_t low_mask = (<uint64_t>1 << split) - 1
    cdef uint64_t high_mask = (<uint64_t>1 << (network.bits - split)) - 1
    cdef uint64_t[ABREAST] low, high
    for k in range(count):
        low[k], high[k] = rows[k] & low_mask, rows[k] >> split
    # Adding, unlike xor, also reaches the odd permutations.
    for r in range(0, ROUNDS, 2):
        for k in range(count):
            high[k] = (high[k] + mix(network.keys[r] ^ low[k])) & high_mask
        for k in range(count):
            low[k] = (low[k] + mix(network.keys[r + 1] ^ high[k])) & low_mask
    for k in range(count):
        rows[k] = high[k] << split | low[k]


cdef inline uint64_t walk(const Network* network, uint64_t row) noexcept nogil:
    """The row that stands at a position, which must be below n. From n on, it goes on walking."""
    step(network, &row, 1)
    while row >= network.n:
        step(network, &row, 1)
    return row

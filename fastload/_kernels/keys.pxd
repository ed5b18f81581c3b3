# The feature names of a run of Examples: a hash table that first guesses the last record's order.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free, realloc
from libc.string cimport memcmp

from fastload._kernels.cursor cimport Cursor, left
from fastload._kernels.native cimport fl_get_u32, fl_get_u64, fl_multiply_high


cdef enum:
    MOST_KEYS = 65536
    NO_MEMORY = -1
    TOO_MANY = -2

cdef struct Key:
    Cursor name
    uint64_t hash
    bint is_list
    int32_t follower  # the key that came next last time
    int64_t record    # the last record that had this key,
    Cursor entry      # and its value there: the map entry from the first value field on
    int usual_kind    # its kind, if that entry was a `usual_entry`

cdef struct Keys:
    Key* keys
    int32_t* buckets  # one more than a key's number, so that 0 is empty
    int32_t* present  # the keys of the current record
    int32_t count, capacity, present_count, first
    uint64_t seed     # random, so that no file can be built to make every name collide


cdef inline void release(Keys* table) noexcept nogil:
    free(table.keys)
    free(table.buckets)
    free(table.present)


cdef inline uint64_t short_name(const uint8_t* at, int64_t size) noexcept nogil:
    """Up to 8 bytes as a word that differs for any two names of that size."""
    if size >= 4:
        return fl_get_u32(at, 0) | <uint64_t>fl_get_u32(at + size - 4, 0) << 32
    return at[0] | at[size >> 1] << 8 | at[size - 1] << 16 if size else 0


cdef inline uint64_t fold(uint64_t a, uint64_t b) noexcept nogil:
    return fl_multiply_high(a, b) ^ (a * b)


cdef inline uint64_t hash_name(Cursor name, uint64_t seed) noexcept nogil:
    """For names of one size up to 8 bytes, equal hashes mean equal names."""
    cdef uint64_t state = seed
    while left(&name) > 8:
        state = fold(state ^ fl_get_u64(name.at, 0), seed | 1)
        name.at += 8
    return state ^ short_name(name.at, left(&name))


cdef inline bint matches(const Key* key, Cursor name, uint64_t hash, bint is_list) noexcept nogil:
    cdef int64_t size = left(&name)
    # Given equal hashes, the last word is equal if all before it are.
    if key.hash != hash or left(&key.name) != size or key.is_list != is_list:
        return False
    if size <= 16:
        return size <= 8 or fl_get_u64(key.name.at, 0) == fl_get_u64(name.at, 0)
    return memcmp(key.name.at, name.at, size) == 0


cdef inline int32_t* bucket(Keys* table, Cursor name, uint64_t hash, bint is_list) noexcept nogil:
    cdef uint64_t mask = 8 * <uint64_t>table.capacity - 1
    cdef uint64_t place = fold(hash + left(&name), 0x9e3779b97f4a7c15ULL) & mask
    while table.buckets[place] and not matches(
            &table.keys[table.buckets[place] - 1], name, hash, is_list):
        place = (place + 1) & mask
    return &table.buckets[place]


cdef inline bint enlarge(Keys* table) noexcept nogil:
    cdef int32_t k, capacity = max(64, 2 * table.capacity)
    cdef Key* keys = <Key*>realloc(table.keys, capacity * sizeof(Key))
    cdef int32_t* present = <int32_t*>realloc(table.present, capacity * sizeof(int32_t))
    table.keys = keys if keys else table.keys
    table.present = present if present else table.present
    free(table.buckets)
    table.buckets = <int32_t*>calloc(8 * capacity, sizeof(int32_t))
    if not (keys and present and table.buckets):
        return False
    table.capacity = capacity
    for k in range(table.count):
        bucket(table, keys[k].name, keys[k].hash, keys[k].is_list)[0] = k + 1
    return True


cdef inline int32_t add(Keys* table, Cursor name, uint64_t hash, bint is_list) noexcept nogil:
    """Add a name that the table lacks. Return its number, NO_MEMORY or TOO_MANY."""
    if table.count == MOST_KEYS:
        return TOO_MANY
    if table.count == table.capacity and not enlarge(table):
        return NO_MEMORY
    table.keys[table.count] = Key(name, hash, is_list, 0, -1, name, 0)
    table.count += 1
    bucket(table, name, hash, is_list)[0] = table.count
    return table.count - 1


cdef inline int32_t find(Keys* table, Cursor name, bint is_list, int32_t guess) noexcept nogil:
    """Return the number of `name`, adding it if it is new."""
    cdef uint64_t hash = hash_name(name, table.seed)
    if table.count and matches(&table.keys[guess], name, hash, is_list):
        return guess
    return look_up(table, name.at, name.end, hash, is_list)


cdef inline int32_t look_up(Keys* table, const uint8_t* at, const uint8_t* end, uint64_t hash,
                            bint is_list) noexcept nogil:
    cdef int32_t number = bucket(table, Cursor(at, end), hash, is_list)[0] if table.count else 0
    return number - 1 if number else add(table, Cursor(at, end), hash, is_list)

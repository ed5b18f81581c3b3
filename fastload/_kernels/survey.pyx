"""Find out which features a run of Examples has, with their kinds and counts."""

import os

from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from fastload._kernels.cursor cimport Cursor, cut, field, left, over
from fastload._kernels.features cimport (
    FINE, FIRST, INT64, MALFORMED, NO_KIND, NO_ROOM, SECOND, TOO_MANY_KEYS,
    Problem, Values, fl_choose_varints, locate, next_step, read_feature)
from fastload._kernels.keys cimport MOST_KEYS, Key, Keys, release
from fastload._kernels.vector cimport Vector, reserve

fl_choose_varints()
MOST_FEATURES = MOST_KEYS
cdef uint64_t SEED = int.from_bytes(os.urandom(8))

cdef struct Tally:
    int64_t records        # that have the key
    int64_t fewest, most   # values in one Feature
    int64_t size           # the bytes of all its values
    int64_t[4] first       # the first payload with each kind, plus one

cdef struct Survey:
    Keys table
    Vector tallies, pending
    Values values


cdef inline Problem count_in(
        Tally* tally, Cursor feature, bint in_entry, Values* values, int64_t i) noexcept nogil:
    cdef Problem problem
    values.data.size = values.ends.size = 0
    problem = read_feature(feature, in_entry, values)
    tally.fewest, tally.most = min(tally.fewest, values.count), max(tally.most, values.count)
    tally.size += 8 * values.count if values.kind == INT64 else values.data.size
    if not tally.first[values.kind]:
        tally.first[values.kind] = i + 1
    return problem


cdef Problem count_key(Tally* tally, Key* key, Values* values, int64_t i) noexcept nogil:
    cdef Cursor feature, entry = key.entry, steps = Cursor(entry.at, entry.at)
    cdef Problem problem = FINE
    cdef int found = 1
    tally.records += 1
    if not key.is_list:
        return count_in(tally, entry, True, values, i)
    while found > 0 and not problem:
        found = next_step(&entry, &steps, &feature)
        if found:
            problem = count_in(tally, feature, False, values, i) if found > 0 else MALFORMED
    return problem


cdef Problem count_record(Survey* survey, Cursor payload, int64_t i, bint* typed) noexcept nogil:
    """Tally one record, all or nothing, so that a malformed one can't shape the schema."""
    cdef Keys* table = &survey.table
    cdef Problem problem = locate(table, payload, i, True, True)
    cdef int64_t added = table.count * sizeof(Tally) - survey.tallies.size
    cdef Tally* tallies
    cdef Tally* pending
    cdef int32_t k
    if not (reserve(&survey.tallies, added)
            and reserve(&survey.pending, table.present_count * sizeof(Tally))):
        return NO_ROOM
    tallies, pending = <Tally*>survey.tallies.data, <Tally*>survey.pending.data
    for k in range(survey.tallies.size // sizeof(Tally), table.count):
        memset(&tallies[k], 0, sizeof(Tally))
        tallies[k].fewest = INT64_MAX
    survey.tallies.size += added

    for k in range(table.present_count):
        if problem:
            break
        pending[k], survey.values.kind = tallies[table.present[k]], NO_KIND
        problem = count_key(&pending[k], &table.keys[table.present[k]], &survey.values, i)
        typed[0] |= survey.values.kind != NO_KIND
    for k in range(0 if problem else table.present_count):
        tallies[table.present[k]] = pending[k]
    return problem


def survey(const uint8_t[::1] data, const int64_t[::1] starts, const int64_t[::1] ends):
    """Return (well-formed payloads, those with a typed feature, other messages, tallies).

    Tallies map (key, is a list) to (records, fewest values, most values, bytes of values, first
    payload of each kind or -1). They are None past MOST_FEATURES.
    """
    cdef Cursor payload, whole = over(data)
    cdef int64_t i, parsed = 0, featured = 0, foreign = 0
    cdef Problem problem = FINE
    cdef Survey state
    cdef Tally* tally
    cdef Key* key
    cdef bint typed
    memset(&state, 0, sizeof(Survey))
    state.table.seed, state.values.varints = SEED, True
    try:
        with nogil:
            for i in range(starts.shape[0]):
                if not cut(whole, starts[i], ends[i], &payload):
                    raise IndexError("a payload lies outside the data")
                typed = False
                problem = count_record(&state, payload, i, &typed)
                if problem == NO_ROOM:
                    raise MemoryError
                if problem == TOO_MANY_KEYS:
                    break
                parsed += not problem
                featured += typed and not problem
                foreign += problem or not typed and not only_names_keys(&state.table, payload)
        if problem == TOO_MANY_KEYS:
            return parsed, featured + 1, foreign, None
        tallies = {}
        for i in range(state.table.count):
            key, tally = &state.table.keys[i], <Tally*>state.tallies.data + i
            if tally.records:
                tallies[key.name.at[:left(&key.name)], key.is_list] = (
                    tally.records, tally.fewest, tally.most, tally.size,
                    (tally.first[1] - 1, tally.first[2] - 1, tally.first[3] - 1))
        return parsed, featured, foreign, tallies
    finally:
        release(&state.table)
        free(state.tallies.data)
        free(state.pending.data)
        free(state.values.data.data)
        free(state.values.ends.data)


cdef bint only_names_keys(Keys* table, Cursor payload) noexcept nogil:
    """Whether a payload with no values is still an Example, and not some other message."""
    cdef int32_t k
    cdef Key* key
    for k in range(table.present_count):
        key = &table.keys[table.present[k]]
        # In a list of Examples, a whole map entry stands where the key would.
        if not is_hollow(key.entry) or left(&key.name) and key.name.at[0] == FIRST:
            return False
    return table.present_count or is_hollow(payload)


cdef bint is_hollow(Cursor message) noexcept nogil:
    """Whether a message has nothing but empty fields 1 and 2, at most one level down."""
    cdef uint64_t tag = 0
    cdef Cursor body, inner
    while left(&message):
        if not field(&message, &tag, &body) or tag != FIRST and tag != SECOND:
            return False
        while left(&body):
            if not field(&body, &tag, &inner) or tag != FIRST or left(&inner):
                return False
    return True

# The wire format of Example and SequenceExample; `_formats/tfrecord/records.py` spells it out.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

from fastload._kernels.cursor cimport (
    DELIMITED, FIXED32, VARINT, Cursor, field, left, usual_entry, varint)
from fastload._kernels.keys cimport NO_MEMORY, Key, Keys, find
from fastload._kernels.native cimport fl_get_u64, fl_put_u64
from fastload._kernels.vector cimport Vector, last, push, reserve


cdef extern from "c/varint.h" nogil:
    void fl_choose_varints()
    bint fl_lone_varint(const uint8_t* end, int64_t size, uint64_t* value)
    int64_t fl_copy_varints(Cursor run, uint8_t* out)

cdef enum:
    # A Feature's kinds, which are its field numbers.
    NO_KIND = 0
    BYTES = 1
    FLOAT = 2
    INT64 = 3
    # The tags of length-delimited fields 1 and 2.
    FIRST = 1 << 3 | DELIMITED
    SECOND = 2 << 3 | DELIMITED

# `_formats/tfrecord/example.py` has the wording for each.
cdef enum Problem:
    FINE, MALFORMED, MISSING, WRONG_KIND, WRONG_COUNT, WRONG_SIZE, NEW_KEY, TOO_MANY_KEYS, NO_ROOM

# Where one feature's values go.
cdef struct Values:
    Vector data
    Vector ends  # of each bytes value in `data`, after a leading 0
    const uint8_t* base  # if set, `data` gets each bytes value's distance from here instead
    bint varints  # integers are checked and counted, but go to `data` as they are
    int kind     # of the feature last read,
    int64_t count  # and how many values it had


cdef inline Problem locate(
        Keys* table, Cursor message, int64_t record, bint lists, bint all_keys) noexcept nogil:
    """Note where each key of one record has its value. Of a repeated key, the last wins."""
    cdef Cursor group, entry, name, body, value
    cdef uint64_t tag = 0, group_tag = 0
    cdef int32_t number, previous = -1
    cdef Key* key
    cdef int kind
    table.present_count = 0
    while left(&message):
        if not field(&message, &group_tag, &group):
            return MALFORMED
        while (group_tag == FIRST or lists and group_tag == SECOND) and left(&group):
            kind = usual_entry(&group, &name, &value) if group_tag == FIRST else NO_KIND
            if kind:
                value.at = name.end
            else:
                if not field(&group, &tag, &entry):
                    return MALFORMED
                if tag != FIRST:
                    continue
                name, value = Cursor(entry.at, entry.at), entry
                while left(&entry):
                    if not field(&entry, &tag, &body):
                        return MALFORMED
                    if tag == FIRST:
                        # Leaving out a leading key spares the value's reader from skipping it.
                        value.at = entry.at if body.at - value.at == 2 else value.at
                        name = body

            number = find(table, name, group_tag == SECOND,
                          table.keys[previous].follower if previous >= 0 else table.first)
            if number < 0:
                if number == NO_MEMORY or all_keys:
                    return NO_ROOM if number == NO_MEMORY else TOO_MANY_KEYS
                continue
            if previous >= 0:
                table.keys[previous].follower = number
            else:
                table.first = number
            key, previous = &table.keys[number], number
            if key.record != record:
                table.present[table.present_count] = number
                table.present_count += 1
            key.record, key.usual_kind = record, kind
            key.entry.at, key.entry.end = value.at, value.end
    return FINE


cdef inline Problem read_integers(Cursor run, Values* values) noexcept nogil:
    cdef uint64_t value = 0
    cdef int64_t count
    if not values.varints:
        while left(&run):
            if not varint(&run, &value):
                return MALFORMED
            if not push(&values.data, value):
                return NO_ROOM
            values.count += 1
        return FINE
    if not reserve(&values.data, left(&run)):
        return NO_ROOM
    count = fl_copy_varints(run, values.data.data + values.data.size)
    if count < 0:
        return MALFORMED
    values.data.size += left(&run)
    values.count += count
    return FINE


cdef inline Problem read_list(Cursor items, Values* values) noexcept nogil:
    """Append a list's values. An unpacked number reads as a packed run of one."""
    cdef uint64_t tag = 0
    cdef Cursor run
    cdef Problem problem
    while left(&items):
        if not field(&items, &tag, &run):
            return MALFORMED
        if values.kind == INT64:
            if tag == FIRST or tag == 1 << 3 | VARINT:
                problem = read_integers(run, values)
                if problem:
                    return problem
        elif tag == FIRST and values.kind == BYTES and values.base:
            values.count += 1
            if not (push(&values.data, run.at - values.base)
                    and push(&values.ends, last(&values.ends) + left(&run))):
                return NO_ROOM
        elif tag == FIRST or values.kind == FLOAT and tag == 1 << 3 | FIXED32:
            if not reserve(&values.data, left(&run)):
                return NO_ROOM
            memcpy(values.data.data + values.data.size, run.at, left(&run))
            values.data.size += left(&run)
            values.count += left(&run) >> 2 if values.kind == FLOAT else 1
            if values.kind == FLOAT and left(&run) & 3:
                return MALFORMED
            if values.kind == BYTES and not push(&values.ends, values.data.size):
                return NO_ROOM
    return FINE


cdef inline Problem read_feature(Cursor message, bint in_entry, Values* values) noexcept nogil:
    """Append the values of a Feature, or of the Features in a map entry, which merge."""
    cdef int64_t data_size = values.data.size, ends_size = values.ends.size
    cdef Cursor items, feature = message
    cdef uint64_t tag = SECOND
    cdef Problem problem
    values.kind, values.count = NO_KIND, 0
    while left(&message):
        if not in_entry:
            message.at = message.end
        elif not field(&message, &tag, &feature):
            return MALFORMED
        if tag != SECOND:
            continue
        while left(&feature):
            if not field(&feature, &tag, &items):
                return MALFORMED
            if tag & 7 != DELIMITED or tag >> 3 > INT64:
                continue
            if values.kind != <int>(tag >> 3):
                # The kinds are a oneof: another kind replaces what came before.
                values.kind, values.count = <int>(tag >> 3), 0
                values.data.size, values.ends.size = data_size, ends_size
            problem = read_list(items, values)
            if problem:
                return problem
    return FINE


cdef inline bint read_scalar(const Key* key, Values* values) noexcept nogil:
    """Append the number in a usual entry, if it has just one and there is room."""
    cdef int64_t size = left(&key.entry) - 6
    cdef uint8_t* out = values.data.data + values.data.size
    cdef uint64_t value = 0
    if values.data.size + 8 > values.data.capacity:
        return False
    if key.usual_kind == FLOAT and size == 4:
        memcpy(out, key.entry.end - 4, 4)
        values.data.size += 4
    elif key.usual_kind == INT64 and fl_lone_varint(key.entry.end, size, &value):
        if values.varints:
            value = fl_get_u64(key.entry.end - 8, 0) >> 8 * (8 - size)
        fl_put_u64(out, 0, value)
        values.data.size += size if values.varints else 8
    else:
        return False
    return True


cdef inline int next_step(Cursor* entry, Cursor* steps, Cursor* feature) noexcept nogil:
    """Find a feature list's next Feature: 1 if there is one, 0 at the end, -1 if malformed.

    `steps` starts empty and belongs to this function.
    """
    cdef uint64_t tag = 0
    while left(steps) or left(entry):
        if left(steps):
            if not field(steps, &tag, feature):
                return -1
            if tag == FIRST:
                return 1
        elif not field(entry, &tag, feature):
            return -1
        elif tag == SECOND:
            steps[0] = feature[0]
    return 0

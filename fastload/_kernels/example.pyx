"""Decode Example and SequenceExample payloads into columns."""

import os

from numpy import empty, frombuffer, int64

cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.stdlib cimport calloc, free

from fastload._kernels.cursor cimport Cursor, cut, left, over
from fastload._kernels.features cimport (
    BYTES, FINE, MALFORMED, MISSING, NEW_KEY, NO_KIND, NO_ROOM, WRONG_COUNT, WRONG_KIND, WRONG_SIZE,
    Problem, Values, fl_choose_varints, locate, next_step, read_feature, read_scalar)
from fastload._kernels.keys cimport Key, Keys, find, release
from fastload._kernels.scratch cimport adopt
from fastload._kernels.vector cimport Vector, last, push, reserve

cdef extern from "c/replay.h" nogil:
    ctypedef struct fl_expected:
        pass
    fl_expected fl_expect(Cursor name, const uint8_t* end, int kind, uint8_t* column)
    bint fl_replay(const fl_expected* keys, int count, Cursor payload, int64_t row)

fl_choose_varints()
cdef uint64_t SEED = int.from_bytes(os.urandom(8))
cdef int64_t LARGEST_GUESS = 4 << 20
# With more columns than this, a record is likely to lack most of them.
cdef int32_t WIDE = 128

cdef struct Gathered:
    int kind
    bint is_list, raw, fixed, counted
    bint in_place      # it has one bytes value a row, which is pointed at and not copied
    bint sparse        # records that lack it pass it by, and their empty rows are added later
    bint single        # one number makes an item
    int64_t unit       # values (bytes, if raw) in one item; a fixed feature has one item
    int64_t item_size  # in bytes; 0 for strings
    Cursor default     # a serialised Feature, or empty
    Values values
    int64_t settled    # the size of the values before the current record
    Vector steps       # of each record's steps, if a list
    Vector items       # of each feature's items, if counted


cdef inline Problem append(Gathered* column, Cursor feature, bint in_entry) noexcept nogil:
    """Append one Feature, and hold it to the rules of `tf.io.parse_example`."""
    cdef Values* values = &column.values
    cdef int64_t count, before = values.data.size
    cdef Problem problem = read_feature(feature, in_entry, values)
    if not problem and values.kind == NO_KIND and left(&column.default):
        problem = read_feature(column.default, False, values)
    if problem:
        return problem
    if values.kind == NO_KIND:
        if column.fixed:
            return MISSING
    elif values.kind != column.kind:
        return WRONG_KIND

    count = values.count
    if column.raw:
        if count > 1 or column.fixed and not count:
            return WRONG_COUNT
        count = last(&values.ends) if column.in_place else values.data.size - before
        values.count, values.ends.size = count, 8
    if (count - column.unit if column.fixed else count % column.unit) != 0:
        return WRONG_SIZE if column.raw else WRONG_COUNT
    if column.counted:
        count = count // column.unit if column.item_size else count
        return FINE if push(&column.items, last(&column.items) + count) else NO_ROOM
    return FINE


cdef Problem append_steps(Gathered* column, Cursor entry) noexcept nogil:
    cdef Cursor feature, steps = Cursor(entry.at, entry.at)
    cdef int64_t total = last(&column.steps)
    cdef Problem problem
    cdef int found = next_step(&entry, &steps, &feature)
    while found > 0:
        problem = append(column, feature, False)
        if problem:
            return problem
        total += 1
        found = next_step(&entry, &steps, &feature)
    if found < 0:
        return MALFORMED
    return FINE if push(&column.steps, total) else NO_ROOM


cdef inline int64_t keep_rows(Vector* ends, int64_t rows) noexcept nogil:
    ends.size = 8 * (rows + 1)
    return last(ends)


cdef inline bint catch_up(Gathered* column, int64_t rows) noexcept nogil:
    """Add empty rows to a sparse column until it has `rows`."""
    cdef Vector* ends = &column.steps if column.is_list else &column.items
    cdef int64_t row, end = last(ends)
    if not reserve(ends, 8 * (rows + 1) - ends.size):
        return False
    for row in range(ends.size // 8, rows + 1):
        (<int64_t*>ends.data)[row] = end
    ends.size = 8 * (rows + 1)
    return True


cdef void keep_records(Gathered* column, int64_t rows) noexcept nogil:
    """Forget what a failed record added."""
    if column.is_list:
        rows = keep_rows(&column.steps, rows)
    if column.counted:
        rows = keep_rows(&column.items, rows)
    keep_rows(&column.values.ends, 0 if column.item_size else rows)
    column.values.data.size = column.settled


@cython.final
cdef class Parser:
    """The columns of one run of records. `closed` makes a key that isn't wanted a problem."""

    cdef tuple wanted
    cdef Keys table
    cdef Gathered* columns
    cdef int32_t count, always
    # The columns that a record visits: `always` of them, and then the sparse ones that it has.
    cdef int32_t* visits
    cdef bint closed, lists, scalars
    cdef Vector expected  # the keys of an earlier record, as fl_expected

    def __cinit__(self, tuple wanted, bint closed):
        cdef Gathered* column
        self.wanted, self.closed, self.lists, self.table.seed = wanted, closed, closed, SEED
        self.scalars = True
        self.columns = <Gathered*>calloc(len(wanted) + 1, sizeof(Gathered))
        self.visits = <int32_t*>calloc(len(wanted) + 1, sizeof(int32_t))
        if not (self.columns and self.visits):
            raise MemoryError
        for (key, default, is_list, kind, raw, fixed, counted, in_place, varints, unit,
             item_size) in wanted:
            column = &self.columns[self.count]
            self.count += 1
            column.is_list, column.kind, column.raw = is_list, kind, raw
            column.fixed, column.counted, column.in_place = fixed, counted, in_place
            column.unit, column.item_size, column.default = unit, item_size, text(default)
            column.single, column.values.varints = unit == 1 and not is_list, varints
            self.scalars &= column.single and column.fixed and column.kind != BYTES
            self.lists |= column.is_list
            column.sparse = len(wanted) > WIDE and (is_list or not (fixed or default))
            if not column.sparse:
                self.visits[self.always] = self.count - 1
                self.always += 1
            if not (find(&self.table, text(key), is_list, 0) == self.count - 1
                    and push(&column.values.ends, 0)
                    and (not column.is_list or push(&column.steps, 0))
                    and (not column.counted or push(&column.items, 0))):
                raise MemoryError

    def __dealloc__(self):
        cdef int32_t k
        for k in range(self.count):
            free(self.columns[k].values.data.data)
            free(self.columns[k].values.ends.data)
            free(self.columns[k].steps.data)
            free(self.columns[k].items.data)
        free(self.columns)
        free(self.visits)
        free(self.expected.data)
        release(&self.table)

    cdef int make_room(self, Cursor whole, int64_t records) except -1:
        """Guess each column's size. Growing one makes the allocator fetch fresh pages."""
        cdef Gathered* column
        cdef int64_t size
        cdef int32_t k
        for k in range(self.count):
            column = &self.columns[k]
            column.values.base = whole.at if column.in_place else NULL
            size = records * (8 if column.in_place else column.item_size)
            if not column.in_place and (column.is_list or column.counted or column.values.varints):
                size = left(&whole) // self.count
            if not reserve(&column.values.data, min(size, LARGEST_GUESS)):
                raise MemoryError
        return 0

    cdef inline Problem decode_one(
            self, Cursor payload, int64_t record, int64_t row, int32_t* k) noexcept nogil:
        """At a problem, `k` is the visit that found it, or -1."""
        cdef Problem problem = locate(&self.table, payload, record, self.lists, self.closed)
        cdef Cursor entry, absent = Cursor(payload.at, payload.at)
        cdef Gathered* column
        cdef Key* key
        cdef int32_t number, visit, visits = self.always
        k[0] = -1
        if problem or self.closed and self.table.count > self.count:
            return problem or NEW_KEY
        for visit in range(self.table.present_count if self.always < self.count else 0):
            number = self.table.present[visit]
            if number < self.count and self.columns[number].sparse:
                if not catch_up(&self.columns[number], row):
                    return NO_ROOM
                self.visits[visits] = number
                visits += 1
        for visit in range(visits):
            number = self.visits[visit]
            column, key = &self.columns[number], &self.table.keys[number]
            column.settled = column.values.data.size
            if (key.record == record and key.usual_kind == column.kind and column.single
                    and read_scalar(key, &column.values)):
                if column.counted and not push(&column.items, last(&column.items) + 1):
                    return NO_ROOM
                continue
            entry = key.entry if key.record == record else absent
            problem = append_steps(column, entry) if column.is_list else append(column, entry, True)
            if problem:
                k[0] = visit
                return problem
        return FINE

    cdef void expect_the_same(self, int64_t rows) noexcept nogil:
        """Plan to replay the record just decoded, if it had every column and they have room."""
        cdef int32_t k, number, found = 0, count = self.table.present_count
        cdef uint8_t* column
        cdef Vector* data
        cdef Cursor name
        cdef Key* key
        if not reserve(&self.expected, count * sizeof(fl_expected)):
            return
        for k in range(count):
            number, column = self.table.present[k], NULL
            key = &self.table.keys[number]
            if not key.usual_kind:
                return
            if number < self.count:
                data = &self.columns[number].values.data
                if data.capacity < rows * self.columns[number].item_size:
                    return
                column, found = data.data, found + 1
            # The table's copy of the name isn't in the record.
            name = Cursor(key.entry.at - left(&key.name), key.entry.at)
            (<fl_expected*>self.expected.data)[k] = fl_expect(
                name, key.entry.end, key.usual_kind, column)
        if found == self.count:
            self.expected.size = count * sizeof(fl_expected)

    cdef int64_t replay(self, Cursor whole, const int64_t[::1] starts, const int64_t[::1] ends,
                        int64_t first, int64_t row) noexcept nogil:
        """Decode the records from `first` on that repeat the last one's keys. Return how many."""
        cdef int64_t done = 0, count
        cdef Cursor payload
        cdef int32_t k
        self.expected.size = 0
        self.expect_the_same(row + starts.shape[0] - first)
        count = self.expected.size // sizeof(fl_expected)
        while (count and first + done < starts.shape[0]
               and cut(whole, starts[first + done], ends[first + done], &payload)
               and fl_replay(<fl_expected*>self.expected.data, count, payload, row + done)):
            done += 1
        for k in range(self.count if done else 0):
            self.columns[k].values.data.size += done * self.columns[k].item_size
        return done

    def decode(self, buffer, const int64_t[::1] starts, const int64_t[::1] ends):
        """Return the good payloads' `Cells` by column, and a list for each of the others.

        That holds the payload, the problem, the column (or -1), and the kind and count found.
        """
        cdef const uint8_t[::1] data = buffer
        listed = empty((starts.shape[0], 5), int64)
        cdef int64_t[:, ::1] problems = listed
        cdef Cursor payload, whole = over(data)
        cdef int64_t i = 0, failed = 0, replayed, patience = 0, next_try = 0
        cdef int32_t k = -1, other, visit = -1
        cdef Problem problem
        self.make_room(whole, starts.shape[0])
        with nogil:
            while i < starts.shape[0]:
                if not cut(whole, starts[i], ends[i], &payload):
                    raise IndexError("a payload lies outside the data")
                problem = self.decode_one(payload, i, i - failed, &visit)
                if problem == NO_ROOM:
                    raise MemoryError
                if problem:
                    k = self.visits[visit] if visit >= 0 else -1
                    problems[failed, 0], problems[failed, 1], problems[failed, 2] = i, problem, k
                    problems[failed, 3] = self.columns[max(k, 0)].values.kind
                    problems[failed, 4] = self.columns[max(k, 0)].values.count
                    for other in range(visit + 1):
                        keep_records(&self.columns[self.visits[other]], i - failed)
                    failed += 1
                i += 1
                if self.scalars and not problem and i >= next_try:
                    replayed = self.replay(whole, starts, ends, i, i - failed)
                    # Keys in a different order each time would make every plan a waste.
                    patience = 0 if replayed else min(2 * patience + 1, 256)
                    i += replayed
                    next_try = i + patience
        cells = [self.cells(&self.columns[k], buffer, i - failed) for k in range(self.count)]
        return cells, listed[:failed].tolist() if failed else []

    cdef tuple cells(self, Gathered* column, buffer, int64_t records):
        cdef list levels = []
        if column.sparse and not catch_up(column, records):
            raise MemoryError
        if column.is_list:
            records = last(&column.steps)
            levels.append(frombuffer(adopt(&column.steps), int64))
        if column.counted:
            records = last(&column.items)
            levels.append(frombuffer(adopt(&column.items), int64))
        if column.kind == BYTES and not column.raw:
            records = last(&column.values.ends)
            levels.append(frombuffer(adopt(&column.values.ends), int64))
        if not column.in_place:
            return adopt(&column.values.data), levels, 0, records, column.values.varints
        sizes = 1
        if not column.raw:
            ends = levels[len(levels) - 1]
            sizes = ends[1:] - ends[:len(ends) - 1]
        return buffer, levels, frombuffer(adopt(&column.values.data), int64), sizes, False


cdef Cursor text(bytes value):
    cdef const uint8_t* start = value
    return Cursor(start, start + len(value))

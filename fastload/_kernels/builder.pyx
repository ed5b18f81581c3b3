"""Placing decoded records: in arrays that are waiting for them, or in columns that grow."""

from numpy import add, empty, int64, ndarray, zeros

cimport cython
from cpython.buffer cimport (
    PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_IsContiguous, PyBuffer_Release, PyObject_GetBuffer)
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from fastload._kernels.gather cimport Gather, run_all
from fastload._kernels.locate cimport ranges_of
from fastload._kernels.origin cimport Origin

from fastload._kernels.varints import unpack

cdef enum:
    FIRST_GUESS = 1 << 20
    # Copying this much takes less time than setting up a job for it.
    FEW_BYTES = 8 << 10
    # A segment is given back to the system in steps of this size while it is copied.
    DRAIN_STEP = 4 << 20
# Pages that are never touched cost nothing, so an estimate errs on the large side.
cdef double MARGIN = 1.25
cdef object OFFSET = empty(0, int64).dtype


@cython.final
cdef class Store:
    """The memory of one array whose final length isn't known until the end.

    It hands out consecutive rows, which threads then fill at the same time. Rows never move while
    they may be written to: when an estimate falls short a segment is added, which `finish` joins.
    """

    cdef object dtype, budget, row_size, recycler
    cdef tuple shape
    cdef list segments, used
    cdef readonly int64_t length

    def __cinit__(self, dtype, tuple shape, budget, recycler=None):
        self.recycler = recycler
        self.dtype, self.shape, self.budget, self.row_size = dtype, shape, budget, dtype.itemsize
        for length in shape:
            self.row_size *= length
        self.segments, self.used = [], []

    cpdef reserve(self, int64_t count, double fraction):
        """The next `count` rows. With them, `fraction` of the input is read; 0 means unknown."""
        cdef Py_ssize_t last = len(self.used) - 1
        cdef int64_t start = self.used[last] if self.used else 0
        self.budget.spent = spent = self.budget.spent + count * self.row_size
        if spent > self.budget.limit:
            self.budget.require(0)
        if last < 0 or start + count > len(self.segments[last]):
            self.segments.append(self.allocate(self.estimate(count, fraction), count))
            self.used.append(0)
            last, start = last + 1, 0
        self.used[last], self.length = start + count, self.length + count
        segment = self.segments[last]
        return segment if count == len(segment) else segment[start:start + count]

    cdef object estimate(self, int64_t count, double fraction):
        if fraction >= 1 or not self.row_size:
            return count
        guess = max(self.length, FIRST_GUESS // self.row_size)
        if fraction:
            guess = max(self.length // 4, int((self.length + count) * (MARGIN / fraction - 1)))
        return count + min(guess, (self.budget.limit - self.budget.spent) // self.row_size)

    cdef object allocate(self, wanted, needed):
        reason = None
        for count in (wanted, needed):
            try:
                if self.recycler is not None:
                    return self.recycler.allocate((count, *self.shape), self.dtype)
                return ndarray((count, *self.shape), self.dtype)
            except (MemoryError, ValueError, OverflowError) as error:
                reason = f"numpy can't make that array ({error})"
        raise self.budget.error(needed * self.row_size, reason)

    cpdef finish(self):
        if len(self.segments) != 1:
            return self.drain_into(self.allocate(self.length, self.length))
        array = self.segments.pop()
        return array if len(array) == self.length else self.shortened(array, self.length)

    cdef object shortened(self, array, int64_t count):
        """The first rows. The rest go back to the system, unless a recycler will use them again."""
        if self.recycler is not None:
            return array[:count]
        array.resize((count, *self.shape), refcheck=False)
        return array

    cdef object drain_into(self, target):
        """Move the rows to `target`, from the back, so that they never exist twice."""
        cdef int64_t used, keep, end = self.length
        cdef int64_t step = max(1, DRAIN_STEP // self.row_size if self.row_size else self.length)
        while self.segments:
            segment, used = self.segments.pop(), self.used.pop()
            while used:
                keep = max(0, used - step)
                target[end - (used - keep):end] = segment[keep:used]
                end, used = end - (used - keep), keep
                if keep:
                    segment = self.shortened(segment, keep)
        return target


@cython.final
cdef class Builder:
    """The columns of `schema`, of which those in `targets` exist already and the rest grow.

    `expected` is the number of records, if that is known.
    """

    cdef readonly dict schema, targets
    cdef readonly object budget
    cdef readonly int64_t count
    cdef int64_t expected
    # For each growing column: the offsets of its ragged axes, outermost first, and then its items.
    cdef dict stores

    def __cinit__(self, dict schema, dict targets, budget, expected=None, recycler=None):
        self.schema, self.targets, self.budget = schema, targets, budget
        self.expected, self.stores = expected or 0, {}
        for name, (dtype, shape, depth, _, _, _) in schema.items():
            if name not in targets:
                self.stores[name] = [Store(OFFSET, (), budget) for _ in range(depth)]
                self.stores[name].append(Store(dtype, shape, budget, recycler))

    cdef object room(self, name, int64_t count, levels, double fraction):
        """Add `count` records' offsets to a column, and return the room for their items."""
        cdef list stores = self.stores.get(name)
        cdef Py_ssize_t k, depth = len(levels)
        cdef Store store, inner
        if stores is None:
            target = self.targets[name]
            if self.count > len(target):
                raise self.mismatch(name, "more")
            return target[self.count - count:self.count]
        for k in range(depth):
            store, inner, offsets = stores[k], stores[k + 1], levels[k]
            count = offsets[len(offsets) - 1]
            base = inner.length if k == depth - 1 else max(0, inner.length - 1)
            offsets = offsets[1:] if store.length else offsets
            add(offsets, base, store.reserve(len(offsets), fraction))
        return (<Store>stores[depth]).reserve(count, fraction)

    def mismatch(self, name, found):
        what = "the array" if name is None else f"field {name!r}"
        shape = self.targets[name].shape
        return ValueError(f"out for {what} has shape {shape}, but there are {found} records")

    def items(self, name):
        """How many items a column has so far."""
        stores = self.stores.get(name)
        return stores[len(stores) - 1].length if stores else self.count

    cdef double counted(self, int64_t count, double fraction):
        self.count += count
        return <double>self.count / self.expected if self.expected else fraction

    def reserve(self, int64_t count, double fraction):
        """Room for `count` more records in each column, none of which may be ragged."""
        fraction = self.counted(count, fraction)
        return {name: self.room(name, count, (), fraction) for name in self.schema}

    def put(self, outputs, list cells, int64_t count, places, double fraction, turn):
        """Add decoded records. Only making room waits for the turn; the copying is parallel.

        `outputs` has a name, a route and whether that only copies, for each of `cells`. Records go
        to `places` of the targets, or with None, to their next rows. Return the first value that
        failed a check as (record, column's number, flat index, value), or None.
        """
        cdef list rooms = [], jobs = [], firsts = [], failures = []
        cdef Py_ssize_t k
        cdef bint copies
        with turn:
            fraction = self.counted(count, fraction)
            for k, (name, _, _) in enumerate(outputs):
                target = None if places is None else self.targets.get(name)
                if target is None:
                    stores = self.stores.get(name)
                    firsts.append(
                        (<Store>stores[len(stores) - 1]).length if stores else self.count - count)
                    rooms.append((self.room(name, count, cells[k][1], fraction), 0))
                else:
                    firsts.append(0)
                    rooms.append((target, places))
        for k, (_, route, copies) in enumerate(outputs):
            (data, _, positions, counts, packed), (target, rows) = cells[k], rooms[k]
            if copies and type(rows) is int and type(positions) is int:
                if packed and target.flags.c_contiguous:
                    unpack(data, target[rows:rows + counts])
                    continue
                if not packed and copied_at_once(data, counts, target, rows):
                    continue
            if packed:
                data, packed = empty((counts, *target.shape[1:]), int64), data
                unpack(packed, data)
            if type(rows) is not int and type(positions) is int:
                positions, counts = ascending(count, route.stride), 1
            ranges = ranges_of(0, positions, counts, rows)
            jobs.append((k, Gather(route, {None: target}, Origin(data), ranges)))
        for (k, _), failed in zip(jobs, run_all([job for _, job in jobs]) if jobs else ()):
            for item, _, index, value in failed:
                target, rows = rooms[k]
                index += firsts[k] * (target.size // len(target))
                item = item - rows if type(rows) is int else rows.tolist().index(item)
                for offsets in reversed(cells[k][1]):
                    item = int(offsets.searchsorted(item, "right")) - 1
                failures.append((item, k, index, value))
        return min(failures) if failures else None

    def absorb(self, Builder other, double fraction, turn):
        """Move in the records of a builder that was filled out of turn from the same budget."""
        cdef Store store
        cdef list moves = []
        with turn:
            fraction = self.counted(other.count, fraction)
            for name, stores in other.stores.items() if other.count else ():
                for store in stores:
                    self.budget.spent -= store.length * store.row_size
                levels = [store.finish() for store in stores[:len(stores) - 1]]
                moves.append((stores[len(levels)], self.room(name, other.count, levels, fraction)))
        for store, target in moves:
            store.drain_into(target)

    def finish(self, ragged, strings, text):
        """The columns that grew, in these classes. Only a last ragged axis may be a string's."""
        cdef dict columns = {}
        cdef Store store
        for name, stores in self.stores.items():
            column = stores.pop().finish()
            field = self.schema[name]
            kind = text if field.is_text else strings if field.is_bytes else ragged
            for store in reversed(stores):
                outer, kind = object.__new__(kind), ragged
                outer.values, outer.offsets = column, store.finish() if store.length else zeros(
                    1, int64)
                column = outer
            columns[name] = column
        return columns


cdef bint copied_at_once(data, int64_t count, target, int64_t row) except -1:
    """Copy a buffer of just `count` items to a target's rows, if it is small and they adjoin."""
    cdef Py_buffer source, to
    cdef bint fits
    PyObject_GetBuffer(data, &source, 0)
    try:
        PyObject_GetBuffer(target, &to, PyBUF_STRIDES | PyBUF_WRITABLE)
        fits = (0 < source.len <= FEW_BYTES and 0 <= row <= to.shape[0] - count
                and source.len * to.shape[0] == count * to.len and PyBuffer_IsContiguous(&to, b"C"))
        if fits:
            memcpy(<char*>to.buf + row * (source.len // count), source.buf, source.len)
        PyBuffer_Release(&to)
        return fits
    finally:
        PyBuffer_Release(&source)


cdef object ascending(int64_t count, int64_t step):
    numbers = empty(count, int64)
    cdef int64_t[::1] each = numbers
    cdef int64_t i
    for i in range(count):
        each[i] = i * step
    return numbers

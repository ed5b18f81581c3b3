"""The scan and the gather: read runs of records from an origin and send them down a route."""

cimport cython
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject
from libc.errno cimport ENOMEM
from libc.stdint cimport int64_t, intptr_t
from libc.stdlib cimport free, malloc

from fastload._kernels.native cimport fl_prefetch
from fastload._kernels.origin cimport Access, Origin, read_at
from fastload._kernels.route cimport Leg, Route, fl_move, fl_picks

cdef extern from "c/system.h" nogil:
    void fl_fault_in(char* start, int64_t size)
    bint fl_is_cold(intptr_t handle, int64_t offset)
    void fl_will_read(intptr_t handle, int64_t offset, int64_t size)

cdef extern from "c/read.h" nogil:
    enum: FL_MOST_SCATTERED
    ctypedef struct fl_field_out:
        char* to
        int64_t to_stride, offset, size, stride, records
    bint fl_read_scattered(
        intptr_t handle, char* buffer, int64_t size, int64_t offset, fl_field_out field)

cdef enum:
    # A read this size is still in L2 when its records are moved.
    READ_SIZE = 128 << 10
    # Copying a gap this size out of the page cache costs about as much as one more system call.
    WIDEST_GAP = 2 << 10
    FEW_PAGES = 16 << 10
    # A scattering read hardly touches its buffer, so it can be larger.
    SCATTER_SIZE = 1 << 20
    # A transposing move needs many records at once to write whole cache lines.
    TRANSPOSED_RECORDS = 32
    TRANSPOSED_SIZE = 4 << 20
    # In entries. These keep the probes under 1% of a large gather that proves to be cached.
    FEWEST_ANNOUNCED = 8
    CLOSEST_PROBES = 128
    MOST_PROBES = 4

cdef enum Outcome:
    DONE, UNREAD, NO_ROOM, IN_DOUBT

cdef struct Run:
    int64_t start    # the first byte that the route needs
    int64_t size     # the bytes from there to the last that it needs
    int64_t records
    int64_t row      # where the first record goes
    int64_t entries  # the job's entries up to and including this run


# A number for each of a job's entries, or one for them all.
cdef struct Numbers:
    const int64_t* each
    int64_t only
    Py_buffer view


cdef Py_ssize_t bind(Numbers* numbers, object value) except -2:
    """Return how many there are, or -1 for an integer."""
    if isinstance(value, int):
        numbers.only = value
        return -1
    PyObject_GetBuffer(value, &numbers.view, PyBUF_C_CONTIGUOUS)
    if numbers.view.ndim != 1 or numbers.view.itemsize != 8:
        raise ValueError("a job takes integers, and arrays of int64")
    numbers.each = <const int64_t*>numbers.view.buf
    return numbers.view.shape[0]


@cython.final
@cython.no_gc  # As for Origin.
cdef class Job:
    """Move `counts[i]` records from byte `positions[i]` of `source` to the rows from `rows[i]`.

    An integer stands for one position, for the same count everywhere, or for the first of
    consecutive rows. Every position is multiplied by `scale`, and `shift` is added.

    `source` is an origin, or a `Seekable` input. The job checks an input after reading it. Any
    number of jobs can wait, since one that needs a descriptor of its own has it only while it runs.
    """

    cdef object source
    cdef bint sequential
    cdef bint picks     # the entries are single small records, which move many at a time
    cdef Route route
    cdef Origin origin  # None until the source is asked for one
    cdef Access access
    cdef Numbers positions, counts, rows
    cdef int64_t entries, shift, scale, status
    cdef Outcome outcome
    cdef fl_move* moves
    cdef char* buffer
    cdef int64_t capacity

    def __cinit__(self, Route route not None, source, positions, counts, rows,
                  int64_t shift=0, int64_t scale=1, bint sequential=False):
        cdef Py_ssize_t length
        if isinstance(source, Origin):
            self.origin = source
        else:
            self.source, self.sequential = source, sequential
            self.origin = None if sequential else source.lasting()
        length = bind(&self.positions, positions)
        self.route, self.scale, self.entries = route, scale, 1 if length < 0 else length
        self.shift = shift + route.first + self.positions.only * scale
        if (bind(&self.counts, counts) not in (-1, self.entries)
                or bind(&self.rows, rows) not in (-1, self.entries)):
            raise ValueError("positions, counts and rows differ in length")
        self.picks = route.small and self.entries > 1 and self.counts.only == 1
        self.moves = <fl_move*>malloc((route.count + 1) * sizeof(fl_move))
        if not self.moves:
            raise MemoryError

    def __dealloc__(self):
        PyBuffer_Release(&self.positions.view)
        PyBuffer_Release(&self.counts.view)
        PyBuffer_Release(&self.rows.view)
        free(self.moves)

    def failures(self):
        """Return (part, flat index in its target, value) for the first failure of each part."""
        return self.route.failures(self.moves)

    cdef inline int64_t position(self, int64_t i) noexcept nogil:
        return self.shift + (self.positions.each[i] * self.scale if self.positions.each else 0)

    cdef inline bint advance(self, Run* run) noexcept nogil:
        """Step to the next run, joining entries that continue it in the origin and the target."""
        cdef int64_t i, start, row, stride = self.route.stride
        run.row, run.records = run.row + run.records, 0
        for i in range(run.entries, self.entries):
            start = self.position(i)
            row = self.rows.each[i] if self.rows.each else run.row + run.records
            if not run.records:
                run.start, run.row = start, row
            elif start != run.start + run.records * stride or row != run.row + run.records:
                break
            run.records += self.counts.each[i] if self.counts.each else self.counts.only
            run.entries = i + 1
        run.size = (run.records - 1) * stride + self.route.extent
        return run.records != 0

    cdef inline bint read(self, char* into, int64_t size, int64_t start) noexcept nogil:
        self.status = read_at(&self.access, into, size, start)
        return self.status == size

    cdef bint make_room(self, int64_t size) noexcept nogil:
        if size > self.capacity:
            free(self.buffer)
            self.capacity = max(size, 2 * self.capacity)
            self.buffer = <char*>malloc(self.capacity)
            if not self.buffer:
                self.status, self.capacity = -ENOMEM, 0
        return self.buffer != NULL

    cdef bint fill(self, int64_t size, int64_t start) noexcept nogil:
        return self.make_room(size) and self.read(self.buffer, size, start)

    cdef void scatter(self, Run* run) noexcept nogil:
        """Read as much of a run as can go straight to the bulk leg's target."""
        cdef Leg* leg = &self.route.legs[self.route.bulk]
        cdef int64_t size, stride = self.route.stride
        cdef int64_t most = min(<int64_t>FL_MOST_SCATTERED, SCATTER_SIZE // stride + 1)
        cdef fl_field_out field
        field.to_stride, field.offset = leg.axes[0].target, leg.offset - self.route.first
        field.size, field.stride = leg.copies, stride
        while run.records > 1 and 0 <= run.start <= self.access.size - run.size:
            field.to, field.records = leg.target + run.row * field.to_stride, min(most, run.records)
            size = (field.records - 1) * stride + self.route.extent
            if not (self.make_room(size) and fl_read_scattered(
                    self.access.handle, self.buffer, size, self.access.base + run.start, field)):
                return
            self.route.move(self.moves, self.buffer, field.records, run.row, self.route.bulk)
            self.pass_over(run, field.records)

    cdef inline void pass_over(self, Run* run, int64_t records) noexcept nogil:
        run.start += records * self.route.stride
        run.size -= records * self.route.stride
        run.row += records
        run.records -= records

    cdef bint scan(self, Run run) noexcept nogil:
        """Read one run, a buffer at a time or straight into the target."""
        cdef int64_t stride = self.route.stride, extent = self.route.extent
        cdef int64_t records, most = 1
        if self.route.direct:
            return self.read(self.route.legs.target + run.row * stride, run.size, run.start)
        if self.route.bulk >= 0:
            self.scatter(&run)
        if stride - extent <= 2 * WIDEST_GAP:
            # Overlapping records are read again with each buffer, so they get larger ones.
            most = max(1, max(READ_SIZE, extent) // max(1, stride))
        if self.route.transposes and most < TRANSPOSED_RECORDS:
            most = max(most, min(<int64_t>TRANSPOSED_RECORDS, TRANSPOSED_SIZE // max(1, stride)))
        while run.records:
            records = min(most, run.records)
            if not self.fill((records - 1) * stride + extent, run.start):
                return False
            self.route.move(self.moves, self.buffer, records, run.row)
            self.pass_over(&run, records)
        return True

    cdef inline bint fits(self, Run* run) noexcept nogil:
        return run.records > 0 and 0 <= run.row <= self.route.rows - run.records

    cdef inline void prefetch(self, Run* run) noexcept nogil:
        """Fetch the next record from memory while this one is moved."""
        cdef int64_t line, ahead = 0
        cdef int k
        if run.entries < self.entries:
            ahead = self.position(run.entries) - run.start
        if not 0 <= run.start + ahead <= self.access.size - run.size:
            ahead = 0
        for k in range(self.route.count):
            self.moves[k].ahead = ahead
        # A conversion spreads its prefetches over its blocks; a plain copy just gets a head start.
        for line in range(0, min(self.route.legs.copies, 256), 64):
            fl_prefetch(self.access.memory + run.start + ahead + line)

    cdef void pick(self, const char* span, int64_t at, int64_t first, int64_t stop) noexcept nogil:
        """Move these entries, which must fit. `span` is at byte `at` of the origin."""
        cdef fl_picks picks
        picks.positions, picks.rows = self.positions.each + first, self.rows.each
        picks.count, picks.first = stop - first, self.rows.only + first
        picks.shift, picks.scale = self.shift - at, self.scale
        if picks.rows:
            picks.rows += first
        self.route.pick(span, picks)

    cdef bint all_fit(self) noexcept nogil:
        cdef int64_t i, row, last = self.access.size - self.route.extent
        for i in range(self.entries):
            row = self.rows.each[i] if self.rows.each else self.rows.only + i
            if not (0 <= row < self.route.rows and 0 <= self.position(i) <= last):
                return False
        return True

    cdef Outcome from_memory(self, Run run) noexcept nogil:
        if self.picks and self.all_fit():
            self.pick(self.access.memory, 0, 0, self.entries)
            return DONE
        while self.advance(&run):
            if not self.fits(&run):
                return NO_ROOM
            if not 0 <= run.start <= self.access.size - run.size:
                return UNREAD
            self.prefetch(&run)
            if self.route.direct and self.entries == 1 and FEW_PAGES <= run.size < READ_SIZE:
                # A chunk's share of one of many columns, which are too small for huge pages.
                fl_fault_in(self.route.legs.target + run.row * self.route.stride, run.size)
            self.route.move(self.moves, self.access.memory + run.start, run.records, run.row)
        return DONE

    cdef Outcome from_file(self, Run run) noexcept nogil:
        cdef int64_t start, end, first = 0
        cdef Run ahead, last
        while self.advance(&run):
            start, end, ahead, last = run.start, run.start + run.size, run, run
            while (self.advance(&ahead) and start <= ahead.start <= end + WIDEST_GAP
                   and ahead.start + ahead.size - start <= READ_SIZE + self.route.extent
                   and self.fits(&ahead)):
                end, last = max(end, ahead.start + ahead.size), ahead
            if not self.fits(&run):
                return NO_ROOM
            if last.entries == run.entries:
                if not self.scan(run):
                    return UNREAD
            elif not self.fill(end - start, start):
                return UNREAD
            elif self.picks:
                self.pick(self.buffer, start, first, last.entries)
            else:
                self.route.move(self.moves, self.buffer, run.records, run.row)
                while run.entries < last.entries and self.advance(&run):
                    self.route.move(
                        self.moves, self.buffer + (run.start - start), run.records, run.row)
            run, first = last, last.entries
        return DONE

    cdef Outcome execute(self) noexcept nogil:
        cdef Run before = Run(start=0, size=0, records=0, row=self.rows.only, entries=0)
        cdef Outcome outcome
        self.route.start(self.moves)
        if not self.route.count:
            return DONE
        if self.origin is None or not self.origin.enter(&self.access):
            return IN_DOUBT
        outcome = self.from_memory(before) if self.access.memory else self.from_file(before)
        self.route.finish()
        free(self.buffer)
        self.buffer, self.capacity = NULL, 0
        self.origin.leave(&self.access)
        return outcome if self.origin.unchanged() else IN_DOUBT

    cdef inline bint enter_hinted(self) noexcept nogil:
        return self.origin is not None and self.origin.hinted and self.origin.enter(&self.access)

    cdef bint is_cold(self, int64_t entry) noexcept nogil:
        # A record's start shares a page with the record before, which may have been read.
        cdef int64_t middle = self.route.extent // 2
        cdef bint cold = False
        if self.counts.each:
            middle += self.counts.each[entry] // 2 * self.route.stride
        if self.enter_hinted():
            cold = fl_is_cold(self.access.handle, self.access.base + self.position(entry) + middle)
            self.origin.leave(&self.access)
        return cold

    cdef void announce(self) noexcept nogil:
        """Tell the system what will be read."""
        cdef Run run = Run(start=0, size=0, records=0, row=0, entries=0)
        cdef int64_t start, end
        if not self.enter_hinted():
            return
        self.advance(&run)
        while run.records:
            start, end = run.start, run.start + run.size
            while (self.advance(&run) and start <= run.start <= end + WIDEST_GAP
                   and end - start < READ_SIZE):
                end = max(end, run.start + run.size)
            fl_will_read(self.access.handle, self.access.base + start, end - start)
        self.origin.leave(&self.access)

    cdef bint conclude(self) except -1:
        """Raise for a read that failed. Say if the values passed their checks."""
        cdef int k
        if self.outcome != DONE and self.source is not None:
            # Only the source can tell a harmless change from a harmful one, or word the error.
            self.origin = self.source.origin(self.sequential)
            with nogil:
                self.outcome = self.execute()
            self.source.confirm()
        if self.outcome == NO_ROOM:
            raise IndexError("a job's rows lie outside its target")
        if self.outcome != DONE:
            self.origin.fail(self.status)
        self.origin = None
        for k in range(self.route.count):
            if self.moves[k].failed >= 0:
                return False
        return True


cdef void announce_if_cold(PyObject** jobs, Py_ssize_t count) noexcept nogil:
    """A disk serves scattered reads several times faster when it is asked for them all at once.

    Asking takes a system call for each, so a few reads that can't wait first see if it is needed.
    """
    cdef int64_t i, entries = 0, entry = 0, apart
    cdef bint cold = False
    for i in range(count):
        entries += (<Job>jobs[i]).entries
    if entries < FEWEST_ANNOUNCED:
        return
    apart = max(<int64_t>CLOSEST_PROBES, entries // MOST_PROBES + 1)
    for i in range(count):
        while entry < (<Job>jobs[i]).entries and not cold:
            cold, entry = (<Job>jobs[i]).is_cold(entry), entry + apart
        entry -= (<Job>jobs[i]).entries
    for i in range(count if cold else 0):
        (<Job>jobs[i]).announce()


def run(list jobs not None):
    """Do the jobs, releasing the GIL once for them all. Say if all checks held."""
    cdef Py_ssize_t i, count = len(jobs)
    cdef PyObject** queue = <PyObject**>malloc((count + 1) * sizeof(PyObject*))
    cdef bint held = True
    cdef Job job
    if not queue:
        raise MemoryError
    try:
        for i in range(count):
            job = <Job?>jobs[i]
            queue[i] = <PyObject*>job
        with nogil:
            announce_if_cold(queue, count)
            for i in range(count):
                (<Job>queue[i]).outcome = (<Job>queue[i]).execute()
    finally:
        free(queue)
    for job in jobs:
        held &= job.conclude()
    return held

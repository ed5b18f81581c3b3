"""Fetch ranges from their origins, and send the records in them down a route."""

from numpy import empty, int64, uint8

cimport cython
from cpython.buffer cimport PyBuffer_Release
from cpython.object cimport PyObject
from libc.errno cimport ENOMEM
from libc.stdint cimport int64_t, intptr_t
from libc.stdlib cimport calloc, free, malloc

from fastload._kernels.locate cimport Ranges, bind, number, ranges_of
from fastload._kernels.mapping cimport Mapping
from fastload._kernels.native cimport fl_prefetch
from fastload._kernels.origin cimport LARGE_RUN, Descriptor, Inode, Origin, hint_for
from fastload._kernels.route cimport Leg, Mover, Route, fl_picks
from fastload._kernels.system cimport (
    FL_MOST_SCATTERED, fl_close, fl_fault_in, fl_field_out, fl_is_cold, fl_open,
    fl_read_at, fl_read_scattered, fl_will_read)

cdef extern from "c/guard.h" nogil:
    bint fl_install_guard()
    void fl_remove_guard()
    bint fl_guarded(void (*work)(void*) noexcept nogil, void* argument)

cdef enum:
    # A read this size is still in L2 when its records are moved.
    READ_SIZE = 128 << 10
    # Copying a gap this size out of the page cache costs about as much as one more system call.
    WIDEST_GAP = 2 << 10
    FEW_PAGES = 16 << 10
    PAGES_AT_ONCE = 16
    # Beyond this much of a run, the processor's own prefetching keeps up.
    LONGEST_FETCHED = 4 << 10
    # A scattering read hardly touches its buffer, so it can be larger.
    SCATTER_SIZE = 1 << 20
    # A transposing move needs many records at once to write whole cache lines.
    TRANSPOSED_RECORDS = 32
    TRANSPOSED_SIZE = 4 << 20
    # In entries. These keep the probes under 1% of a large gather that proves to be cached.
    FEWEST_ADVISED = 8
    CLOSEST_PROBES = 128
    MOST_PROBES = 4
    # A file whose stamps change harmlessly this often during one gather is taken at its word.
    TRIES = 3


@cython.final
@cython.no_gc  # As for Origin.
cdef class Gather:
    """Move `ranges` of `origins` (a list by shard, or just one) along a route into `targets`.

    Each file is checked after it has been read. Any number of jobs can wait, since one that needs a
    descriptor of its own has it only while it runs. `used` targets aren't fresh memory.
    """

    def __cinit__(self, Route route not None, dict targets not None, origins,
                  Ranges ranges not None, bint used=False):
        self.mover = Mover(route, targets, ranges.step, used)
        self.origins = origins
        self.entries = abs(bind(&self.positions, ranges.positions))
        if (bind(&self.shards, ranges.shards) not in (-1, self.entries)
                or bind(&self.counts, ranges.counts) not in (-1, self.entries)
                or bind(&self.rows, ranges.places) not in (-1, self.entries)):
            raise ValueError("the ranges' arrays differ in length")
        self.picks = self.mover.tiny and self.entries > 1 and self.counts.only == 1
        self.scans = ranges.scans
        self.plan(True)

    def __dealloc__(self):
        PyBuffer_Release(&self.shards.view)
        PyBuffer_Release(&self.positions.view)
        PyBuffer_Release(&self.counts.view)
        PyBuffer_Release(&self.rows.view)
        free(self.visits)

    cdef int plan(self, bint may_map) except -1:
        cdef int64_t i, count = 1
        cdef Visit* visit
        if self.shards.each:
            for i in range(1, self.entries):
                if self.shards.each[i] != self.shards.each[i - 1]:
                    count += 1
        self.visit_count = 0
        self.lent = []
        self.maps = False
        free(self.visits)
        self.visits = <Visit*>calloc(count + 1, sizeof(Visit))
        if not self.visits:
            raise MemoryError
        i = 0
        while i < self.entries:
            visit = &self.visits[self.visit_count]
            visit.first = i
            shard = number(&self.shards, i)
            i = i + 1 if self.shards.each else self.entries
            while i < self.entries and self.shards.each[i] == self.shards.each[i - 1]:
                i += 1
            visit.stop = i
            origin = self.origins if type(self.origins) is Origin else self.origins[shard]
            self.borrow(visit, origin, may_map)
            self.visit_count += 1
        return 0

    cdef int borrow(self, Visit* visit, object source, bint may_map) except -1:
        cdef Origin origin = <Origin?>source
        cdef int64_t size, entries = visit.stop - visit.first
        cdef Descriptor descriptor = None
        cdef Mapping mapping = None
        self.lent.append(origin)
        visit.base, visit.size, visit.memory = origin.base, origin.size, origin.memory
        visit.in_memory = origin.size if origin.memory else 0
        visit.handle = -1
        if origin.inode is None:
            return 0
        visit.inode = <PyObject*>origin.inode
        # A file's origin has memory only if it is a window, which is a mapping too.
        if not may_map:
            visit.memory, visit.in_memory = NULL, 0
        self.maps |= visit.memory != NULL
        size = (number(&self.counts, visit.first) - 1) * self.mover.stride + self.mover.extent
        if self.scans:
            return 0
        descriptor = origin.inode.lend_descriptor()
        if may_map:
            mapping = origin.inode.lend_mapping(entries if size < LARGE_RUN else 0)
        if descriptor is not None:
            visit.handle = descriptor.handle
            visit.borrowed = True
            self.lent.append(descriptor)
        if mapping is not None and mapping.size > visit.base:
            visit.memory = mapping.pages + visit.base
            visit.in_memory = min(visit.size, mapping.size - visit.base)
            self.maps = True
            self.lent.append(mapping)
        return 0

    cdef inline int64_t position(self, int64_t i) noexcept nogil:
        return number(&self.positions, i) + self.mover.first

    cdef inline bint advance(self, Run* run) noexcept nogil:
        """Step to the next run, joining entries that continue it in the origin and the target."""
        cdef int64_t i, start, row, stride = self.mover.stride
        run.row += run.records
        run.records = 0
        for i in range(run.entries, self.visit.stop):
            start = self.position(i)
            row = self.rows.each[i] if self.rows.each else run.row + run.records
            if not run.records:
                run.start, run.row = start, row
            elif start != run.start + run.records * stride or row != run.row + run.records:
                break
            run.records += number(&self.counts, i)
            run.entries = i + 1
        run.size = (run.records - 1) * stride + self.mover.extent
        return run.records != 0

    cdef inline bint fits(self, Run* run) noexcept nogil:
        return run.records > 0 and 0 <= run.row <= self.mover.rows - run.records

    cdef bint open(self) noexcept nogil:
        if self.visit.handle == -1:
            self.status = fl_open(
                (<Inode>self.visit.inode).path, hint_for(self.scans), &self.visit.handle)
        return self.visit.handle != -1

    cdef void close(self) noexcept nogil:
        """Close a file that was opened for this visit. It may not be the one that was meant."""
        if self.visit.handle != -1 and not self.visit.borrowed:
            self.visit.changed |= not (<Inode>self.visit.inode).unchanged(self.visit.handle)
            fl_close(self.visit.handle)
            self.visit.handle = -1

    cdef bint read(self, char* into, int64_t size, int64_t start) noexcept nogil:
        self.status = 0
        if 0 <= start <= self.visit.size - size and self.open():
            self.status = fl_read_at(self.visit.handle, into, size, self.visit.base + start)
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

    cdef inline void skip(self, Run* run, int64_t records) noexcept nogil:
        run.start += records * self.mover.stride
        run.size -= records * self.mover.stride
        if not self.mover.backwards:
            run.row += records
        run.records -= records

    cdef void scatter(self, Run* run) noexcept nogil:
        """Read as much of a run as can go straight to the bulk leg's target."""
        cdef Leg* leg = &self.mover.legs[self.mover.bulk]
        cdef int64_t size, stride = self.mover.stride
        cdef int64_t most = min(<int64_t>FL_MOST_SCATTERED, SCATTER_SIZE // stride + 1)
        cdef fl_field_out field
        field.to_stride, field.offset = leg.axes[0].target, leg.offset - self.mover.first
        field.size, field.stride = leg.copies, stride
        while run.records > 1 and 0 <= run.start <= self.visit.size - run.size and self.open():
            field.to, field.records = leg.target + run.row * field.to_stride, min(most, run.records)
            size = (field.records - 1) * stride + self.mover.extent
            if not (self.make_room(size) and fl_read_scattered(
                    self.visit.handle, self.buffer, size, self.visit.base + run.start, field)):
                return
            self.mover.move(self.buffer, field.records, run.row, self.mover.bulk)
            self.skip(run, field.records)

    cdef bint scan(self, Run run) noexcept nogil:
        """Read one run, a buffer at a time or straight into the target."""
        cdef int64_t stride = self.mover.stride, extent = self.mover.extent
        cdef int64_t row, records, most = 1
        if self.mover.direct:
            return self.read(self.mover.legs.target + run.row * stride, run.size, run.start)
        # Both ways of reading many records at once read the gaps between them too.
        if stride - extent <= 2 * WIDEST_GAP:
            if self.mover.bulk >= 0:
                self.scatter(&run)
            # Overlapping records are read again with each buffer, so they get larger ones.
            most = max(1, max(READ_SIZE, extent) // max(1, stride))
        if self.mover.transposes and most < TRANSPOSED_RECORDS:
            most = max(most, min(<int64_t>TRANSPOSED_RECORDS, TRANSPOSED_SIZE // max(1, stride)))
        while run.records:
            records = min(most, run.records)
            if not self.fill((records - 1) * stride + extent, run.start):
                return False
            row = run.row + run.records - records if self.mover.backwards else run.row
            self.mover.move(self.buffer, records, row)
            self.skip(&run, records)
        return True

    cdef inline void prefetch(self, Run* run) noexcept nogil:
        """Fetch the next record from memory while this one is moved."""
        cdef int64_t line, size, ahead = 0
        cdef int k
        cdef Visit* following = self.visit + 1 if run.entries == self.visit.stop else self.visit
        cdef int64_t start = self.position(run.entries) if following.memory else -1
        if 0 <= start <= following.in_memory - run.size:
            ahead = <intptr_t>(following.memory + start) - <intptr_t>(self.visit.memory + run.start)
        for k in range(self.mover.count):
            self.mover.moves[k].ahead = ahead
        # Finding a page takes longer than moving a short run, so several are looked up at once.
        if run.entries % PAGES_AT_ONCE == 1:
            for line in range(run.entries, min(run.entries + PAGES_AT_ONCE, self.visit.stop)):
                fl_prefetch(self.visit.memory + self.position(line))
        # A conversion spreads its prefetches over its blocks; a plain copy just gets a head start.
        for line in range(0, min(self.mover.legs.copies, 256), 64):
            fl_prefetch(self.visit.memory + run.start + ahead + line)
        # Those reach only as far as this run is long, and the next may be longer.
        if ahead and self.counts.each:
            size = min(self.counts.each[run.entries] * self.mover.stride, <int64_t>LONGEST_FETCHED)
            for line in range(run.size, size, 64):
                fl_prefetch(self.visit.memory + run.start + ahead + line)

    cdef void pick(self, const char* span, int64_t at, int64_t first, int64_t stop) noexcept nogil:
        """Move these entries, which must fit. `span` is at byte `at` of the origin."""
        cdef fl_picks picks
        picks.positions, picks.shift = self.positions.each + first, self.mover.first - at
        picks.rows, picks.first, picks.count = self.rows.each, self.rows.only + first, stop - first
        if picks.rows:
            picks.rows += first
        self.mover.pick(span, picks)

    cdef bint all_fit(self) noexcept nogil:
        """Whether the visit's single records all lie in the target, and in memory."""
        cdef int64_t i, row, last = self.visit.in_memory - self.mover.extent
        for i in range(self.visit.first, self.visit.stop):
            row = self.rows.each[i] if self.rows.each else self.rows.only + i
            if not (0 <= row < self.mover.rows and 0 <= self.position(i) <= last):
                return False
        return True

    cdef Outcome from_memory(self) noexcept nogil:
        """Move the visit's runs for as long as they lie in memory, or in the file's mapping."""
        cdef Run run = self.run
        cdef int64_t stop = self.visit.stop
        if self.picks and self.all_fit():
            self.pick(self.visit.memory, 0, self.visit.first, stop)
            self.run = Run(start=0, size=0, records=0, row=self.rows.only + stop, entries=stop)
            return DONE
        while self.advance(&run):
            if not self.fits(&run):
                return OUT_OF_BOUNDS
            if not 0 <= run.start <= self.visit.in_memory - run.size:
                return DONE if self.visit.inode else READ_FAILED
            self.prefetch(&run)
            if self.mover.direct and self.entries == 1 and FEW_PAGES <= run.size < READ_SIZE:
                # A chunk's share of one of many columns, which are too small for huge pages.
                fl_fault_in(self.mover.legs.target + run.row * self.mover.stride, run.size)
            self.mover.move(self.visit.memory + run.start, run.records, run.row)
            self.run = run
        self.run = run
        return DONE

    cdef Outcome from_file(self, Run* run) noexcept nogil:
        cdef int64_t start, end, first = run.entries
        cdef Run ahead, last
        while self.advance(run):
            start, end = run.start, run.start + run.size
            ahead = last = run[0]
            while (self.advance(&ahead) and start <= ahead.start <= end + WIDEST_GAP
                   and ahead.start + ahead.size - start <= READ_SIZE + self.mover.extent
                   and self.fits(&ahead)):
                end, last = max(end, ahead.start + ahead.size), ahead
            if not self.fits(run):
                return OUT_OF_BOUNDS
            if last.entries == run.entries:
                if not self.scan(run[0]):
                    return READ_FAILED
            elif not self.fill(end - start, start):
                return READ_FAILED
            elif self.picks:
                self.pick(self.buffer, start, first, last.entries)
            else:
                self.mover.move(self.buffer, run.records, run.row)
                while run.entries < last.entries and self.advance(run):
                    self.mover.move(self.buffer + (run.start - start), run.records, run.row)
            run[0] = last
            first = last.entries
        return DONE

    cdef bint is_cold(self) noexcept nogil:
        """Try a few reads that may not wait, to see if the entries are on disk."""
        cdef int64_t middle, entry = 0
        cdef int64_t apart = max(<int64_t>CLOSEST_PROBES, self.entries // MOST_PROBES + 1)
        cdef bint cold = False
        self.visit = self.visits
        while entry < self.entries and not cold:
            while self.visit.stop <= entry:
                self.visit += 1
            # A record's start shares a page with the record before, which may have been read.
            middle = self.mover.extent // 2 + number(&self.counts, entry) // 2 * self.mover.stride
            if self.visit.inode and self.open():
                middle += self.visit.base + self.position(entry)
                cold = fl_is_cold(self.visit.handle, middle)
                self.close()
            entry += apart
        return cold

    cdef void advise(self) noexcept nogil:
        """A disk serves scattered reads several times faster when it is asked for them at once."""
        cdef Run run = Run(start=0, size=0, records=0, row=0, entries=0)
        cdef int64_t k, start, end
        for k in range(self.visit_count):
            self.visit = &self.visits[k]
            run.entries, run.records = self.visit.first, 0
            if self.visit.inode and self.open():
                self.advance(&run)
            while run.records:
                start, end = run.start, run.start + run.size
                while (self.advance(&run) and start <= run.start <= end + WIDEST_GAP
                       and end - start < READ_SIZE):
                    end = max(end, run.start + run.size)
                fl_will_read(self.visit.handle, self.visit.base + start, end - start)
            self.close()

    cdef Outcome execute(self) noexcept nogil:
        cdef Outcome outcome = DONE
        cdef Py_ssize_t k
        self.run = Run(start=0, size=0, records=0, row=self.rows.only, entries=0)
        for k in range(self.mover.count):
            self.mover.moves[k].failed = -1
        if self.entries >= FEWEST_ADVISED and not self.scans and hint_for(False):
            if self.is_cold():
                self.advise()
        for k in range(self.visit_count if self.mover.count else 0):
            self.visit = &self.visits[k]
            self.outcome = DONE
            if not self.visit.inode:
                self.outcome = self.from_memory()
            elif self.visit.memory and not fl_guarded(from_mapping, <void*>self):
                self.outcome = READ_FAILED
            outcome = self.outcome
            if outcome == DONE and self.visit.inode:
                outcome = self.from_file(&self.run)
                self.close()
            if outcome != DONE:
                break
        self.mover.finish()
        free(self.buffer)
        self.buffer, self.capacity = NULL, 0
        if outcome != DONE:
            return outcome
        # Only now, so that a change during the read is caught too. By path, which may have moved.
        for k in range(self.visit_count):
            self.visit = &self.visits[k]
            if self.visit.borrowed or (self.visit.inode and self.visit.memory):
                self.visit.changed |= not (<Inode>self.visit.inode).unchanged(-1)
            if self.visit.changed:
                outcome = CHANGED
        return outcome

    cdef list finish(self):
        """Raise for a read that failed. Return the values that failed their checks."""
        cdef Py_ssize_t k
        for _ in range(TRIES):
            if self.outcome == DONE or self.outcome == OUT_OF_BOUNDS:
                break
            for k in range(self.visit_count):
                if self.visits[k].inode and (self.visits[k].changed or self.outcome == READ_FAILED):
                    (<Inode>self.visits[k].inode).confirm()
            # The change was harmless, or a mapping couldn't be read. Reading by position says why.
            self.plan(False)
            with nogil:
                self.outcome = self.execute()
        if self.outcome == OUT_OF_BOUNDS:
            raise IndexError("a gather's rows lie outside its target")
        if self.outcome == READ_FAILED:
            if not self.visit.inode:
                raise IndexError("a gather's records lie outside its origin")
            (<Inode>self.visit.inode).fail(self.status)
        if self.outcome == CHANGED:
            for k in range(self.visit_count):
                if self.visits[k].changed:
                    (<Inode>self.visits[k].inode).confirm()
        return self.mover.failures()


cdef void from_mapping(void* job) noexcept nogil:
    (<Gather>job).outcome = (<Gather>job).from_memory()


cdef list run_all(list jobs):
    """Do the gathers, releasing the GIL once for them all. Return each one's failures."""
    cdef Py_ssize_t i, count = len(jobs)
    cdef PyObject** queue = <PyObject**>malloc((count + 1) * sizeof(PyObject*))
    cdef bint maps = False, guarded
    if not queue:
        raise MemoryError
    for i in range(count):
        queue[i] = <PyObject*>jobs[i]
        maps |= (<Gather>queue[i]).maps
    guarded = maps and fl_install_guard()
    with nogil:
        for i in range(count):
            (<Gather>queue[i]).outcome = (
                UNGUARDED if maps and not guarded else (<Gather>queue[i]).execute())
    if guarded:
        fl_remove_guard()
    free(queue)
    return [(<Gather>job).finish() for job in jobs]


def gather(routes, dict targets, origins, Ranges ranges, bint used=False):
    """Do a gather for each route. Return (row, part, flat index, value) for each failed check."""
    jobs = [Gather(route, targets, origins, ranges, used) for route in routes]
    return [failure for failures in run_all(jobs) for failure in failures]


def collect(Route bytewise, origins, Ranges ranges):
    """Read ranges of bytes end to end. Return those, and where each starts and ends, by place."""
    cdef const int64_t[::1] sizes = ranges.counts, places = ranges.places
    cdef int64_t i, total = 0, count = sizes.shape[0]
    bounds = empty((2, count), int64)
    cdef int64_t[:, ::1] written = bounds
    for i in range(count):
        if not 0 <= places[i] < count or sizes[i] < 0:
            raise IndexError("a range has no place")
        written[0, places[i]], written[1, places[i]] = total, total + sizes[i]
        total += sizes[i]
    data = empty(total, uint8)
    packed = ranges_of(ranges.shards, ranges.positions, ranges.counts, 0)
    packed.scans = ranges.scans
    run_all([Gather(bytewise, {None: data}, origins, packed)])
    return data, bounds[0], bounds[1]

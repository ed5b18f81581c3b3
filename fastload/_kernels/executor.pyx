"""The one executor: it works through items on threads, and gives the results in order.

It is compiled so that Ctrl-C can't catch it half-way through a step. Between two calls into Python
nothing else runs, so the GIL is all that guards its state. Its threads last for one call or one
loop, since a lasting pool would hang in a forked child.
"""

import atexit
import os
from _thread import _local, get_ident, start_new_thread
from threading import Thread
from time import sleep
from weakref import WeakSet

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_release_lock, PyThread_type_lock)
from libc.stdint cimport INT64_MAX, int64_t

from fastload._kernels cimport gil
from fastload._kernels.system cimport fl_seconds

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interrupt)

cdef enum:
    # A waiting thread looks this often, in microseconds, for a signal or a reason to give up.
    GLANCE = 50_000
    # Threads normally end well within this many glances. After them, Ctrl-C ends the wait.
    PATIENCE = 40
    # Whether items are quick is judged anew after this many.
    SAMPLE = 16
    # What threads wait for, besides the turn of an item's number.
    AN_ITEM = -1
    A_RESULT = -2

# Passing the GIL to and fro takes longer than an item of this many seconds does.
cdef double QUICK = 50e-6
# Waiting for the GIL seldom stretches a quick item to this many seconds.
cdef double SLOW = 600e-6

cdef object local = _local()
cdef object running = WeakSet()
# The crew that each of our threads belongs to, by the thread's number.
cdef dict employers = {}
cdef bint exiting = False


class Abandoned(BaseException):
    """Unwinds a thread whose work no longer matters."""


@cython.final
cdef class Bell:
    """One thread waits for another to ring it, once."""

    cdef PyThread_type_lock lock
    cdef bint rung

    def __cinit__(self):
        self.lock = PyThread_allocate_lock()
        if not self.lock:
            raise MemoryError
        PyThread_acquire_lock(self.lock, NOWAIT_LOCK)

    def __dealloc__(self):
        if self.lock:
            PyThread_free_lock(self.lock)

    cdef void ring(self) noexcept:
        if not self.rung:
            self.rung = True
            PyThread_release_lock(self.lock)

    cdef bint glance(self) noexcept:
        if not self.rung:
            with nogil:
                gil.leave()
                PyThread_acquire_lock_timed(self.lock, GLANCE, 1)
                gil.approach()
        return self.rung


@cython.final
cdef class Turn:
    """`with turn:` runs its block after those of all earlier items. `Turn()` never waits."""

    cdef Crew crew
    cdef int64_t number
    cdef bint over, taking

    def __enter__(self):
        while self.crew is not None and self.crew.turn < self.number:
            self.check()
            self.crew.wait(self.number)

    def __exit__(self, kind, error, traceback):
        if self.crew is not None and kind is None:
            self.crew.pass_turn(self.number)

    cdef int check(self) except -1:
        while self is not None and not self.over:
            if self.crew.end <= self.number:
                raise Abandoned
            self = self.crew.outer
        return 0


ANY_TIME = Turn()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=employers.clear)


cdef Turn current():
    """The turn of the item that this thread is working on."""
    return getattr(local, "turn", None)


cpdef checkpoint():
    """Raise if this thread's work has been interrupted, or no longer matters."""
    cdef Turn turn = current()
    PyErr_CheckSignals()
    if turn is not None:
        turn.check()


@cython.final
cdef class Crew:
    """What an executor's threads share. They don't refer to the executor, so it can be dropped."""

    cdef object items, work, process
    cdef Turn outer              # the item in which this crew was made
    cdef int64_t taken, delivered, turn, ahead
    cdef int64_t end             # items from this number on aren't wanted
    cdef int64_t count           # of all the items, once that is known
    cdef bint taking             # a thread is advancing `items`
    cdef bint helped             # the consumer works too
    cdef bint quick              # the consumer is better off alone
    cdef int timed
    cdef double least, total     # seconds, of the items in this sample
    cdef double slow             # how much of the total was spent on slow items
    cdef dict results, errors, waiting
    cdef set passed
    cdef list inner              # the crews that `items` has made, which end with this one
    cdef Bell ended

    cdef int wait(self, int64_t reason) except -1:
        cdef Bell bell = Bell()
        self.waiting.setdefault(reason, []).append(bell)
        try:
            while not bell.glance():
                checkpoint()
        finally:
            bell.rung = True
        return 0

    cdef int wake(self, int64_t reason, bint everyone=True) except -1:
        cdef list bells = self.waiting.get(reason)
        cdef Bell bell
        while bells:
            bell = bells.pop()
            if not bell.rung:
                bell.ring()
                if not everyone:
                    return 0
        self.waiting.pop(reason, None)
        return 0

    cdef int end_at(self, int64_t number) except -1:
        self.end = min(self.end, number)
        for reason in list(self.waiting):
            self.wake(reason)
        return 0

    cdef int pass_turn(self, int64_t number) except -1:
        if number >= self.turn:
            self.passed.add(number)
        while self.turn in self.passed:
            self.passed.remove(self.turn)
            self.turn += 1
        return self.wake(self.turn)

    cdef bint has_item(self) noexcept:
        return not self.taking and self.taken < self.end and (
            self.taken - self.delivered < self.ahead)

    cdef int offer_item(self) except -1:
        if self.has_item():
            if not self.quick:
                self.wake(AN_ITEM, False)
            if self.helped:
                self.wake(A_RESULT)
        return 0

    cdef void time_item(self, double seconds) noexcept:
        self.least = min(self.least, seconds) if self.timed else seconds
        self.total, self.timed = self.total + seconds, self.timed + 1
        self.slow += seconds if seconds > SLOW else 0
        if self.timed == SAMPLE or self.total > SAMPLE * SLOW:
            # Waiting for the GIL stretches most items, so the quickest tells their real cost. That
            # doesn't hold for items of mixed sizes, such as a model's biases and its matrices.
            self.quick = self.helped and self.least < QUICK and 2 * self.slow < self.total
            self.timed, self.total, self.slow = 0, 0, 0

    cdef int do_item(self, bint consumer) except -1:
        cdef Turn turn = Turn.__new__(Turn), outer = current()
        cdef double start = fl_seconds()
        turn.crew, turn.number, self.taken, self.taking = self, self.taken, self.taken + 1, True
        items, work, local.turn, turn.taking = self.items, self.work, turn, True
        try:
            try:
                item = next(items, self)
            finally:
                self.taking = turn.taking = False
            if item is self:
                self.count = min(self.count, turn.number)
                return self.end_at(turn.number)
            self.offer_item()
            self.results[turn.number] = work(item, turn)
            self.pass_turn(turn.number)
            self.time_item(fl_seconds() - start)
        except Abandoned:
            self.end_at(turn.number)
        except BaseException as error:
            # Ctrl-C is for the consumer, and doesn't wait for its turn.
            if consumer and not isinstance(error, Exception):
                raise
            self.errors[turn.number] = error
            self.end_at(turn.number + 1)
        finally:
            local.turn, turn.over = outer, True
        return self.wake(A_RESULT)

    def serve(self, Bell done):
        employers[get_ident()] = self
        try:
            while self.taken < self.end:
                if self.has_item() and not self.quick:
                    self.do_item(False)
                else:
                    self.wait(AN_ITEM)
        finally:
            done.ring()

    def manage(self, int count):
        """Start the threads and see them end. `threading` isn't safe where Ctrl-C arrives."""
        cdef list started = []
        cdef Bell done
        employers[get_ident()] = self
        try:
            while len(started) < count and self.taken < self.end:
                done = Bell()
                thread = Thread(target=self.serve, args=[done], name="fastload", daemon=True)
                thread.start()
                started.append((thread, done))
        except (RuntimeError, MemoryError):
            pass  # The system has no more threads to give.
        finally:
            if not started:
                self.ended.ring()
                self.wake(A_RESULT)
            for thread, done in started:
                while not done.glance():
                    pass
                # `join` would leave a record of this thread, which `threading` doesn't know.
                while thread.is_alive():
                    sleep(0)
                if employers.get(thread.ident) is self:
                    del employers[thread.ident]
            del employers[get_ident()]
            self.ended.ring()

    cdef bint employs_this_thread(self) except -1:
        cdef Crew crew = employers.get(get_ident())
        while crew is not None and crew is not self:
            crew = None if crew.outer is None else crew.outer.crew
        return crew is not None

    cdef int stop(self) except -1:
        cdef int glances = 0
        if self.process != os.getpid():
            return 0  # A forked child has none of the threads.
        self.end_at(0)
        # The collector may stop a crew on one of its own threads, which can't wait for itself.
        if self.ended is not None and not self.employs_this_thread():
            while not self.ended.glance():
                glances += 1
                if glances > PATIENCE:
                    PyErr_CheckSignals()
        while self.inner:
            (<Crew>self.inner.pop()).stop()
        if self.outer is not None and self in self.outer.crew.inner:
            self.outer.crew.inner.remove(self)
        # An error's traceback refers to the arrays.
        self.items = self.work = None
        self.results.clear()
        self.errors.clear()
        return 0


@cython.final
@cython.no_gc_clear
cdef class Executor:
    """An iterator over `work(item, turn)` for each of `items`. An error is raised in its turn.

    One thread at a time advances `items`, so it may be a generator that reads a stream. Up to
    `ahead` results are made before they are asked for, on `threads` new threads. If `helps`, a
    consumer that would only wait works too. An error, the end, `close` or dropping it ends them.
    """

    cdef Crew crew
    cdef int threads
    cdef object __weakref__

    def __cinit__(self, items, work, int threads, int64_t ahead=INT64_MAX, bint helps=True):
        cdef Crew crew = Crew.__new__(Crew)
        crew.items, crew.work, crew.outer, crew.process = iter(items), work, current(), os.getpid()
        crew.ahead, crew.end, crew.count = max(1, ahead), INT64_MAX, INT64_MAX
        crew.results, crew.errors, crew.waiting, crew.passed = {}, {}, {}, set()
        crew.inner = []
        if crew.outer is not None and crew.outer.taking:
            crew.outer.crew.inner.append(crew)
        self.crew, self.threads, crew.helped = crew, threads, helps

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.deliver(self.crew)
        except BaseException:
            self.crew.stop()
            raise

    cdef object deliver(self, Crew crew):
        if self.threads > 0 and crew.ended is None and crew.end:
            running.add(self)
            ended = Bell()
            try:
                start_new_thread(crew.manage, (self.threads,))
                crew.ended = ended
            except RuntimeError:
                self.threads = 0
        while crew.delivered not in crew.results:
            checkpoint()
            if crew.delivered in crew.errors:
                raise crew.errors.pop(crew.delivered)
            if crew.delivered >= crew.count:
                raise StopIteration
            if crew.delivered >= crew.end:
                # It mustn't seem to have finished. A thread that outlives the program ends quietly.
                raise SystemExit if exiting else RuntimeError("the executor was closed")
            if crew.has_item() and (crew.helped or crew.ended is None or crew.ended.rung):
                crew.do_item(True)
            else:
                crew.wait(A_RESULT)
        crew.delivered += 1
        crew.offer_item()
        return crew.results.pop(crew.delivered - 1)

    def close(self):
        self.crew.stop()

    def __dealloc__(self):
        if self.crew is not None and self.crew.items is not None:
            self.crew.stop()


def for_each(items, work, int threads):
    """Return `work(item, turn)` for each item. If several fail, the earliest's error is raised."""
    cdef list results = []
    if threads > 1:
        return list(Executor(items, work, threads - 1))
    for item in items:
        checkpoint()
        results.append(work(item, ANY_TIME))
    return results


@atexit.register
def stop_all():
    """Python would otherwise stop the threads wherever they are."""
    global exiting
    exiting = True
    for executor in sorted(running, key=is_inner):
        executor.close()


def is_inner(Executor executor):
    return executor.crew.outer is not None

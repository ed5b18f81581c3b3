"""The one pool of threads, which works through items and gives the results in order.

A `Job` is the items of one call. It borrows a `Worker` whenever it has an item to spare, and the
worker returns to the pool when it hasn't. Jobs that are nested in one another share a `Quota`.
Nesting can't deadlock, since a consumer that gets no worker does its own items.

This is compiled so that Ctrl-C can't land half-way through a step, and the GIL is all that guards
its state. But allocating a container or dropping a reference may run any finalizer, and so let
other threads in. Neither comes between a check and the change that relies on it.
"""

import atexit
import os
from _thread import _local, start_new_thread
from threading import Thread

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport (
    NOWAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_release_lock, PyThread_type_lock)
from libc.stdint cimport INT64_MAX, int64_t

from fastload._kernels.system cimport fl_seconds

cdef extern from "pythread.h" nogil:
    int PyThread_acquire_lock_timed(PyThread_type_lock lock, long long microseconds, int interrupt)

cdef enum:
    # What a thread waits for, when it isn't the turn of an item's number.
    PROGRESS = -1
    # Whether items are quick is judged anew after this many.
    SAMPLE = 16

# These are all in seconds. A waiting thread looks this often for a signal or a reason to give up.
cdef double POLL = 0.05
# A worker ends when it has been idle for this long.
cdef double IDLE = 0.5
# Cancelled items normally end well within this time. After it, Ctrl-C ends the wait for them.
cdef double GRACE = 2
# Passing the GIL to and fro takes longer than an item this quick does.
cdef double QUICK = 50e-6
# Waiting for the GIL seldom stretches a quick item this far.
cdef double SLOW = 600e-6

cdef set workers = set()
cdef list idle = []
cdef object local = _local()  # `turn` is that of the item which this thread is working on.
cdef int64_t forks = 0
cdef bint exiting = False


class Cancelled(BaseException):
    """Unwinds a thread whose work no longer matters."""


@cython.final
cdef class Event:
    """Wakes one thread. Unlike `threading.Event`, it is safe from Ctrl-C, and `wait` clears it."""

    cdef PyThread_type_lock lock
    cdef bint is_set
    cdef int64_t reason

    def __cinit__(self):
        self.lock = PyThread_allocate_lock()
        if not self.lock:
            raise MemoryError
        PyThread_acquire_lock(self.lock, NOWAIT_LOCK)

    def __dealloc__(self):
        if self.lock:
            PyThread_free_lock(self.lock)

    cdef void set(self) noexcept:
        if not self.is_set:
            self.is_set = True
            PyThread_release_lock(self.lock)

    cdef void wait(self, double seconds) noexcept:
        if not self.is_set:
            with nogil:
                PyThread_acquire_lock_timed(self.lock, <long long>(seconds * 1e6), 1)
        PyThread_acquire_lock(self.lock, NOWAIT_LOCK)
        self.is_set = False


@cython.final
cdef class Worker:
    """A thread of the pool."""

    cdef Job job  # None while it is idle
    cdef Event event

    def __cinit__(self):
        self.event = Event()

    def launch(self):
        """This runs on a thread of its own, since `Thread.start` waits and isn't Ctrl-C safe."""
        try:
            Thread(target=self.run, name="fastload", daemon=True).start()
        except (RuntimeError, MemoryError):
            self.give_up()

    cdef int give_up(self) except -1:
        """The system has no more threads to give, so the job makes do with those that it has."""
        workers.discard(self)
        self.job.threads = self.job.borrowed - 1
        self.job.wake(PROGRESS)
        return self.job.release_worker()

    def run(self):
        try:
            while self.job is not None:
                self.serve(self.job)
                self.event.wait(0 if exiting else IDLE)
        finally:
            if self in idle:
                idle.remove(self)
            workers.discard(self)

    cdef int serve(self, Job job) except -1:
        try:
            while job.has_item() and not job.quick:
                job.do_item(False)
        finally:
            self.job = None
            idle.append(self)
            job.release_worker()
        return 0


cdef int lend_worker(Job job) except -1:
    cdef Worker worker
    if idle:
        # The last to finish goes first, so that workers which aren't needed time out.
        worker = idle.pop()
        worker.job = job
        worker.event.set()
        return 0
    worker = Worker()
    worker.job = job
    workers.add(worker)
    try:
        start_new_thread(worker.launch, ())
    except (RuntimeError, MemoryError):
        worker.give_up()
    return 0


@cython.final
@cython.no_gc_clear
cdef class Quota:
    """The workers that a job shares with the jobs nested in it."""

    cdef int size, borrowed
    cdef list queue  # the jobs that were refused a worker

    def __cinit__(self, int size):
        self.size = size
        self.queue = []


@cython.final
@cython.no_gc_clear
cdef class Turn:
    """`with turn:` runs its block after those of all earlier items. `Turn()` never waits."""

    cdef Job job
    cdef int64_t number
    cdef bint taking  # The item is being taken from the job's iterator.
    cdef bint done

    def __enter__(self):
        while self.job is not None and self.job.turn < self.number:
            self.job.wait(self.number)
            self.check()
            checkpoint()

    def __exit__(self, kind, error, traceback):
        if self.job is not None and kind is None:
            self.job.pass_turn(self.number)

    cdef int check(self) except -1:
        """Raise if this item, or one that it is nested in, is no longer wanted."""
        cdef Turn turn = self
        while turn is not None and not turn.done:
            if turn.number >= turn.job.end or turn.job.is_orphan():
                raise Cancelled
            turn = turn.job.outer
        return 0


ANY_TIME = Turn()


cdef Turn current_turn():
    return getattr(local, "turn", None)


cpdef checkpoint():
    """Raise if this thread's work has been interrupted, or no longer matters."""
    cdef Turn turn = current_turn()
    PyErr_CheckSignals()
    if turn is not None:
        turn.check()


# `Executor.__dealloc__` closes a job, so the collector must leave whole all that `close` touches.
# Any cycle through these classes also runs through an object that it can clear.
@cython.final
@cython.no_gc_clear
cdef class Job:
    """What a consumer shares with workers. They don't hold the executor, so it can be dropped."""

    cdef object items, work
    cdef Turn outer              # the item in which this job was made
    cdef Job owner               # the job whose iterator made this one, and which it ends with
    cdef Quota quota
    cdef int64_t forks
    cdef int threads, borrowed   # the workers that it may have, and has
    cdef int running             # items under way, the consumer's included
    cdef int64_t taken, delivered, ahead
    cdef int64_t end             # Items from this number on aren't wanted.
    cdef int64_t count           # of all the items, once that is known
    cdef int64_t turn            # the first item that hasn't had its turn
    cdef set passed              # later items that need none
    cdef dict results, errors
    cdef list waiters
    cdef bint taking             # A thread is advancing `items`.
    cdef bint helps, queued, closed
    cdef bint quick              # The consumer is better off alone.
    cdef int sampled
    cdef double least_time, total_time, slow_time

    def __cinit__(self, items, work, int threads, int64_t ahead, bint helps, bint waits):
        self.results = {}
        self.errors = {}
        self.passed = set()
        self.waiters = []
        self.count = len(items) if isinstance(items, (range, list, tuple)) else INT64_MAX
        self.end = self.count
        self.items = iter(items)
        self.work = work
        self.threads = threads
        self.ahead = max(1, ahead)
        self.helps = helps
        self.forks = forks
        self.outer = current_turn()
        if self.outer is not None and self.outer.taking:
            self.owner = self.outer.job
        if self.outer is None or waits:
            self.quota = Quota(threads)
        else:
            self.quota = self.outer.job.quota

    cdef int wait(self, int64_t reason) except -1:
        """Sleep until woken for this reason, or until it is time to poll."""
        if self.forks != forks:
            raise RuntimeError("this read began before a fork, and can't go on in the child")
        cdef Event event = Event()
        event.reason = reason
        self.waiters.append(event)
        event.wait(POLL)
        self.waiters.remove(event)
        return 0

    cdef int wake(self, int64_t reason) except -1:
        cdef Event event
        for event in self.waiters:
            if event.reason == reason:
                event.set()
        return 0

    cdef int end_at(self, int64_t number) except -1:
        cdef Event event
        self.end = min(self.end, number)
        for event in self.waiters:
            event.set()
        return 0

    cdef int pass_turn(self, int64_t number) except -1:
        if number >= self.turn:
            self.passed.add(number)
        while self.turn in self.passed:
            self.passed.remove(self.turn)
            self.turn += 1
        return self.wake(self.turn)

    cdef bint is_orphan(self) noexcept:
        return self.owner is not None and self.owner.closed

    cdef bint has_item(self) noexcept:
        if self.taking or self.taken >= self.end:
            return False
        return self.taken - self.delivered < self.ahead

    cdef int offer_item(self) except -1:
        """Borrow a worker for the next item, or queue for one."""
        if not self.has_item() or self.quick or self.borrowed >= self.threads or exiting:
            return 0
        if self.quota.borrowed < max(self.quota.size, self.threads):
            self.borrowed += 1
            self.quota.borrowed += 1
            lend_worker(self)
        elif not self.queued:
            self.queued = True
            self.quota.queue.append(self)
        return 0

    cdef int release_worker(self) except -1:
        cdef list queue = self.quota.queue
        cdef Py_ssize_t left = len(queue)
        cdef Job job
        self.borrowed -= 1
        self.quota.borrowed -= 1
        while queue and left:
            left -= 1
            job = queue.pop(0)
            job.queued = False
            job.offer_item()
        return 0

    cdef void time_item(self, double seconds) noexcept:
        self.least_time = min(self.least_time, seconds) if self.sampled else seconds
        self.sampled += 1
        self.total_time += seconds
        if seconds > SLOW:
            self.slow_time += seconds
        if self.sampled == SAMPLE or self.total_time > SAMPLE * SLOW:
            # Waiting for the GIL stretches most items, so the quickest tells their real cost. That
            # doesn't hold for items of mixed sizes, such as a model's biases and its matrices.
            self.quick = (
                self.helps and self.least_time < QUICK and self.slow_time < self.total_time / 2)
            self.sampled = 0
            self.total_time = self.slow_time = 0

    cdef int do_item(self, bint is_consumer) except -1:
        cdef Turn outer = current_turn()
        cdef Turn turn = Turn.__new__(Turn)
        if not self.has_item():
            return 0  # Allocating let another thread in.
        turn.job = self
        turn.number = self.taken
        self.taken += 1
        self.running += 1
        self.taking = turn.taking = True
        try:
            local.turn = turn
            self.take_and_work(turn, self.items, self.work)
        except Cancelled:
            self.end_at(turn.number)
        except BaseException as error:
            # Ctrl-C is for the consumer, and doesn't wait for its turn.
            if is_consumer and not isinstance(error, Exception):
                raise
            if not self.closed:
                self.errors[turn.number] = error
            self.end_at(turn.number + 1)
        finally:
            turn.done = True
            self.running -= 1
            self.wake(PROGRESS)
            local.turn = outer
        return 0

    cdef int take_and_work(self, Turn turn, items, work) except -1:
        cdef double start = fl_seconds()
        try:
            turn.check()
            item = next(items, self)
        finally:
            self.taking = turn.taking = False
        if item is self:
            self.count = min(self.count, turn.number)
            return self.end_at(turn.number)
        self.offer_item()
        if self.helps and self.has_item():
            self.wake(PROGRESS)
        result = work(item, turn)
        if not self.closed:
            self.results[turn.number] = result
        self.pass_turn(turn.number)
        self.time_item(fl_seconds() - start)
        return 0

    cdef object next_result(self):
        """Raises StopIteration after the last."""
        while self.delivered not in self.results:
            checkpoint()
            if self.delivered in self.results:
                break  # A signal's handler let a worker in.
            if self.delivered in self.errors:
                raise self.errors.pop(self.delivered)
            if self.delivered >= self.count:
                raise StopIteration
            if self.delivered >= self.end:
                # It mustn't seem to have finished. A thread that outlives the program ends quietly.
                raise SystemExit if exiting else RuntimeError("the executor was closed")
            if not self.helps:
                self.offer_item()
            if self.has_item() and (self.helps or not self.borrowed):
                self.do_item(True)
            else:
                self.wait(PROGRESS)
        result = self.results.pop(self.delivered)
        self.delivered += 1
        self.offer_item()
        return result

    cdef int close(self) except -1:
        """Cancel what is left. This never waits, since a finalizer may be the caller."""
        self.closed = True
        self.end_at(0)
        if self.queued and self in self.quota.queue:
            self.quota.queue.remove(self)
        self.items = self.work = None
        self.results.clear()
        self.errors.clear()  # An error's traceback refers to the arrays.
        return 0

    cdef int join(self) except -1:
        cdef double start = fl_seconds()
        while self.running and self.forks == forks:
            self.wait(PROGRESS)
            if fl_seconds() - start > GRACE:
                PyErr_CheckSignals()
        return 0


@cython.final
@cython.no_gc_clear
cdef class Executor:
    """An iterator over `work(item, turn)` for each of `items`. An error is raised in its turn.

    One thread at a time advances `items`, so it may be a generator that reads a stream. Up to
    `ahead` items are begun before they are asked for. They and the work nested in them share
    `threads` workers, which count against an outer job's unless the work mostly `waits`. If
    `helps`, a consumer that would only wait works too. An error, `close` or dropping it cancels the
    items under way, and doesn't wait for them.
    """

    cdef Job job
    cdef object __weakref__

    def __cinit__(self, items, work, threads, ahead=INT64_MAX, helps=True, waits=False):
        # A consumer that doesn't help relies on having workers of its own.
        self.job = Job(items, work, threads, ahead, helps, waits or not helps)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return self.job.next_result()
        except BaseException:
            self.job.close()
            raise

    def close(self):
        self.job.close()

    def __dealloc__(self):
        if self.job is not None:
            self.job.close()


def for_each(items, work, int threads, bint waits=False):
    """Return `work(item, turn)` for each item. If several fail, the earliest's error is raised.

    Up to `threads` threads work on them, this one included, and none still does when the call
    ends. Work that mostly `waits` has these to itself, and other work shares an outer job's.
    """
    cdef list results = []
    if threads <= 1:
        for item in items:
            checkpoint()
            results.append(work(item, ANY_TIME))
        return results
    cdef Executor executor = Executor(items, work, threads - 1, waits=waits)
    try:
        return list(executor)
    finally:
        executor.job.close()
        executor.job.join()


def _reset_after_fork():
    global forks
    forks += 1
    local.turn = None
    idle.clear()
    workers.clear()


def _end_workers():
    """Python would otherwise stop the threads wherever they are. Later work is done unaided."""
    global exiting
    cdef Worker worker
    cdef Job job
    cdef Event pause = Event()
    exiting = True
    while workers:
        for worker in list(workers):
            worker.event.set()
            job = worker.job
            if job is not None:
                job.close()
        pause.wait(0.001)
        PyErr_CheckSignals()


atexit.register(_end_workers)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)

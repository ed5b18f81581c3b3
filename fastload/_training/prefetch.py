"""Making batches ahead of the loop that consumes them."""

import os
import threading
import weakref
from collections.abc import Callable, Generator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

Jobs = Generator[Callable[[], Any], None, None]
THREAD_NAME = "fastload-prefetch"


class _Failed(NamedTuple):
    error: BaseException


class Prefetcher:
    """Gives the results of `jobs` in order, with about `depth` of them made ahead on threads.

    An error is raised in its turn. Dropping the prefetcher, or exiting, ends its threads and then
    closes `jobs`.
    """

    def __init__(self, jobs: Jobs, depth: int, threads: int, may_help: bool) -> None:
        self._line, self._depth = _Line(jobs), depth
        # A consumer that would only wait makes a batch instead, if `may_help`. That takes the place
        # of a thread, and saves putting the consumer to sleep and waking it for every batch.
        self._helps = may_help and threads > 1
        self._delivered = 0
        self._early: dict[int, Any] = {}
        workers = [
            threading.Thread(target=self._line.serve, name=THREAD_NAME, daemon=True)
            for _ in range(min(threads - self._helps, depth))
        ]
        # The threads refer only to the line, so this object can die while they live.
        self.close = weakref.finalize(self, self._line.stop, workers, os.getpid())
        # With a permit to spare, a thread goes on to the next job without waiting to be woken.
        for _ in range(depth + (depth > 0 and len(workers) + self._helps > 1)):
            self._line.permits.put(True)
        for worker in workers:
            worker.start()

    def get(self) -> Any:
        if not self._depth:
            return next(self._line.jobs)()
        while self._delivered not in self._early:
            if self._helps and self._line.results.empty():
                self._line.help()
            self._early.update([self._line.results.get()])
        if isinstance(self._early[self._delivered], _Failed):
            # Without a local for the error, its traceback forms no cycle with this frame.
            raise self._early.pop(self._delivered).error
        result = self._early.pop(self._delivered)
        self._delivered += 1
        self._line.permits.put(True)
        return result


class _Line:
    def __init__(self, jobs: Jobs) -> None:
        self.jobs, self.taking, self.taken, self.stopped = jobs, threading.Lock(), 0, False
        self.permits: SimpleQueue[bool] = SimpleQueue()
        self.results: SimpleQueue[tuple[int, Any]] = SimpleQueue()

    def serve(self) -> None:
        while self.permits.get() and not self.stopped and self.make_one():
            pass

    def help(self) -> None:
        with suppress(Empty):
            self.permits.get_nowait()
            self.make_one(Exception)  # Ctrl-C is for the consumer, and doesn't wait its turn.

    def make_one(self, errors: type[BaseException] = BaseException) -> bool:
        number = -1
        try:
            with self.taking:
                number, self.taken = self.taken, self.taken + 1
                job = next(self.jobs, None)
            if job:
                self.results.put((number, job()))
            return job is not None
        except errors as error:
            self.results.put((number, _Failed(error)))
            return False

    def stop(self, workers: list[threading.Thread], owner: int) -> None:
        if os.getpid() != owner:
            return  # A forked child has none of these threads.
        self.stopped = True
        for _ in workers:
            self.permits.put(False)
        # The collector can run this on any prefetch thread, which the workers may be waiting for.
        if threading.current_thread().name != THREAD_NAME:
            for worker in filter(threading.Thread.is_alive, workers):
                worker.join()
            with self.taking:
                self.jobs.close()

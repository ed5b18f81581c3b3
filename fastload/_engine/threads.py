"""Working through items on threads that live for one call, so that a fork can't strand a pool."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Generic, TypeVar

Item = TypeVar("Item")
# `with turn:` runs its block after those of all earlier items.
Turn = AbstractContextManager[None]
ANY_TIME: Turn = nullcontext()

_local = threading.local()


class _Abandoned(BaseException):
    """Unwinds a thread whose work no longer matters."""


def for_each(items: Iterable[Item], work: Callable[[Item, Turn], object], threads: int) -> None:
    """Call `work` on each item. If several fail, the earliest item's error is raised.

    One thread at a time advances `items`, so it may be a generator that reads a stream.
    """
    if threads > 1:
        _Crew(iter(items), work).run(threads)
        return
    for item in items:
        work(item, ANY_TIME)
        # This loop may be one long item of a crew that has since failed or been interrupted.
        if (abandoned := getattr(_local, "abandoned", None)) and abandoned():
            raise _Abandoned


class _Crew(Generic[Item]):
    def __init__(self, items: Iterator[Item], work: Callable[[Item, Turn], object]) -> None:
        self.items, self.work = items, work
        self.taking, self.changed = threading.Lock(), threading.Condition()
        self.taken = self.turn = 0
        self.passed: set[int] = set()
        self.failed_at = float("inf")
        self.error: BaseException | None = None

    def run(self, threads: int) -> None:
        started = []
        try:
            for _ in range(threads - 1):
                thread = threading.Thread(target=self.serve, name="fastload-read", daemon=True)
                try:
                    thread.start()
                except RuntimeError:
                    break  # The system has no more threads to give; those that started will do.
                started.append(thread)
            self.serve()
            for thread in started:
                thread.join()
        except BaseException as error:
            self.fail(-1, error)
            # Nothing may write to the caller's arrays after the call has ended.
            for thread in started:
                thread.join()
        try:
            if self.error:
                raise self.error
        finally:
            self.error = None  # Its traceback refers to this crew, and so to the arrays.

    def serve(self) -> None:
        number, outer = -1, getattr(_local, "abandoned", None)
        _local.abandoned = lambda: self.failed_at < number
        try:
            while True:
                with self.taking:
                    number, self.taken = self.taken, self.taken + 1
                    if self.error or (item := next(self.items, self)) is self:
                        return
                self.work(item, self.turn_of(number))  # type: ignore[arg-type]
                self.pass_turn(number)
        except _Abandoned:
            pass
        except BaseException as error:
            self.fail(number if isinstance(error, Exception) else -1, error)
        finally:
            _local.abandoned = outer

    @contextmanager
    def turn_of(self, number: int) -> Iterator[None]:
        with self.changed:
            self.changed.wait_for(lambda: self.turn == number or self.failed_at < number)
        if self.failed_at < number:
            raise _Abandoned
        yield
        self.pass_turn(number)

    def pass_turn(self, number: int) -> None:
        with self.changed:
            if number >= self.turn:
                self.passed.add(number)
            while self.turn in self.passed:
                self.passed.remove(self.turn)
                self.turn += 1
            self.changed.notify_all()

    def fail(self, number: int, error: BaseException) -> None:
        with self.changed:
            if number < self.failed_at:
                self.failed_at, self.error = number, error
            self.changed.notify_all()

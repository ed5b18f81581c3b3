"""Retries, and waits that Ctrl-C can end."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from fastload._kernels.executor import checkpoint as checkpoint
from fastload._values.errors import printable

T = TypeVar("T")

TICK = 0.2  # Seconds between two calls of `checkpoint`.
TIMEOUT = 20.0  # Seconds for which a server may stay silent.
ATTEMPTS = 8
BACKOFF = 0.1  # Seconds before the second attempt. Each later pause is twice as long.
LONGEST_PAUSE = 10.0


class Setback(Exception):
    """A failure whose text holds no secret. `kind` is what the caller gets if it lasts."""

    def __init__(
        self, problem: str, kind: type[OSError] = OSError, *, retry: bool = True, pause: float = 0
    ) -> None:
        super().__init__(problem)
        self.kind, self.retry, self.pause = kind, retry, pause


class Attempts:
    """The retries that are left to one read or listing."""

    def __init__(self, name: str) -> None:
        self.name, self.failures = name, 0

    def run(self, attempt: Callable[[], T]) -> T:
        while True:
            checkpoint()
            try:
                return attempt()
            except Setback as error:
                setback = error
            # This is outside the handler, so that no error is chained to one that holds a secret.
            self.failures += 1
            if not setback.retry or self.failures >= ATTEMPTS:
                count = f" (tried {self.failures} times)" if setback.retry else ""
                raise setback.kind(printable(f"{self.name}: {setback}{count}"))
            pause = BACKOFF * 2 ** (self.failures - 1) * _jitter.uniform(0.5, 1)
            end = time.monotonic() + min(max(pause, setback.pause), LONGEST_PAUSE)
            while (left := end - time.monotonic()) > 0:
                time.sleep(min(left, TICK))
                checkpoint()


# The caller's seeded random numbers must not depend on how often a request failed.
_jitter = random.SystemRandom()


def aside(call: Callable[[], T], discard: Callable[[], None] = lambda: None) -> T:
    """Wait for a call that can't be interrupted. If it is abandoned, `discard` runs after it."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="fastload-remote", daemon=True).start()
    try:
        while not wait([future], TICK).done:
            checkpoint()
    except BaseException:
        future.add_done_callback(lambda _: discard())
        raise
    return future.result()

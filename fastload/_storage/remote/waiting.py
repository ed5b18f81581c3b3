"""Retries, and waits that Ctrl-C can end."""

import io
import random
import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from fastload._kernels.executor import checkpoint
from fastload._storage.remote.secrets import describe
from fastload._values.errors import printable

T = TypeVar("T")

TICK = 0.2  # Seconds between two calls of `checkpoint`.
TIMEOUT = 20.0  # Seconds for which a server may stay silent.
ATTEMPTS = 8
BACKOFF = 0.1  # Seconds before the second attempt. Each later pause is twice as long.

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
# The caller's seeded random numbers must not depend on how often a request failed.
_jitter = random.SystemRandom()


class RequestError(Exception):
    """A failed attempt, in words that hold no secret.

    `kind` is what the caller gets if the failure lasts. `pause` is the wait that the server asks.
    """

    def __init__(
        self, problem: str, kind: type[OSError] = OSError, *, retry: bool = True, pause: float = 0
    ) -> None:
        super().__init__(problem)
        self.kind = kind
        self.retry = retry
        self.pause = pause


class Retries:
    """The retries of one read or listing. Set `failures` to 0 when it has made progress."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.failures = 0

    def run(self, attempt: Callable[[], T]) -> T:
        while True:
            checkpoint()
            try:
                return attempt()
            except RequestError as error:
                # Keeping the error itself would make a cycle, through its traceback and this frame.
                problem, kind, retry, pause = str(error), error.kind, error.retry, error.pause
            # This is outside the handler, so that no error is chained to one that holds a secret.
            self.failures += 1
            if not retry:
                raise kind(printable(f"{self.name}: {problem}"))
            if self.failures >= ATTEMPTS:
                raise kind(printable(f"{self.name}: {problem} (tried {self.failures} times)"))
            _sleep(pause + BACKOFF * 2 ** (self.failures - 1) * _jitter.uniform(0.5, 1))


def _sleep(seconds: float) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        time.sleep(min(left, TICK))
        checkpoint()


def interruptibly(call: Callable[[], T], discard: Callable[[], None] = lambda: None) -> T:
    """Wait for a library call that blocks. If the wait is given up, `discard` runs after the call.

    The call gets a thread of its own because it may have to be abandoned: a DNS look-up can't be
    cancelled, and a thread of the pool that was stuck in one would hold up whoever waits for it.
    """
    future: Future[T] = Future()
    thread = threading.Thread(target=_fulfil, args=(future, call), name="fastload-remote")
    thread.daemon = True
    thread.start()
    try:
        while not wait([future], TICK).done:
            checkpoint()
    except BaseException:
        future.add_done_callback(lambda _: discard())
        raise
    try:
        return future.result()
    finally:
        # An error's traceback holds this frame, and the future holds the error.
        del future


def _fulfil(future: Future[T], call: Callable[[], T]) -> None:
    try:
        future.set_result(call())
    except BaseException as error:
        future.set_exception(error)
        del future


class InterruptibleSocket(io.RawIOBase):
    """What a non-blocking socket receives, as a file whose reads wait in ticks.

    A short timeout on the socket wouldn't do. A signal handler may raise the same TimeoutError just
    after some bytes have come, and reading on would then put the rest in their place.
    """

    def __init__(self, sock: socket.socket, file: io.IOBase) -> None:
        self._socket = sock
        self._file = file  # From `makefile`. It keeps the socket open until the reply is read.
        self.ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        deadline = time.monotonic() + TIMEOUT
        while True:
            checkpoint()
            try:
                count = self._socket.recv_into(buffer)
            except _WOULD_BLOCK:
                self._wait(deadline)
            except OSError as error:
                # One without a number comes from a signal handler, such as an alarm's.
                if error.errno is None:
                    raise
                raise RequestError(f"the reply broke off: {describe(error)}") from None
            else:
                self.ended = count == 0
                return count

    def _wait(self, deadline: float) -> None:
        from urllib3.util import wait_for_read

        if not wait_for_read(self._socket, TICK) and time.monotonic() > deadline:
            raise RequestError("the reply broke off: the server is silent")

    def close(self) -> None:
        self._file.close()
        super().close()

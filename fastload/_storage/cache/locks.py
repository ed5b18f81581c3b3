"""Locks on files. The system drops one when its holder dies, so a crash never blocks the others.

A file system without locks only makes processes repeat each other's work.
"""

import itertools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from typing import TypeVar

from fastload._kernels.executor import checkpoint

T = TypeVar("T")

# A fork waits for this, so that it never finds a lock or a lease half made.
_guard = threading.RLock()
_locks: weakref.WeakSet[FileIO] = weakref.WeakSet()
# The leases that have been written since the last fork, which no other process relies on.
_unshared: set["Lease"] = set()

if sys.platform == "win32":
    import msvcrt

    BUSY = PermissionError

    def _set_lock(file: FileIO, on: bool) -> None:
        # Nobody else can read a locked byte, so it lies far beyond the content.
        file.seek(1 << 30)
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK if on else msvcrt.LK_UNLCK, 1)
        finally:
            file.seek(0)

else:
    import fcntl

    BUSY = BlockingIOError

    def _set_lock(file: FileIO, on: bool) -> None:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if on else fcntl.LOCK_UN)

    def _close_inherited_locks() -> None:
        for file in list(_locks):
            with suppress(OSError):
                file.close()

    # The steps that keep data safe are built-in methods, which Ctrl-C can't cut short.
    os.register_at_fork(after_in_parent=_unshared.clear, after_in_child=_unshared.clear)
    os.register_at_fork(
        before=_guard.acquire, after_in_parent=_guard.release, after_in_child=_guard.release
    )
    os.register_at_fork(after_in_child=_close_inherited_locks)


def private(path: str, flags: int) -> int:
    """An opener for `open`, which creates a missing file for this user alone."""
    return os.open(path, flags | os.O_CREAT, 0o600)


def remove(path: str) -> bool:
    with suppress(OSError):
        os.unlink(path)
        return True
    return False


def with_lock(
    path: str, work: Callable[[FileIO], T], *, wait: bool = True, keep: bool = False
) -> T:
    """Call `work` with the file at `path` open and locked, then remove the file unless `keep`.

    Without `wait`, a taken lock raises BlockingIOError. This is not a context manager, because
    Ctrl-C can stop one that is written in Python before it lets go.
    """
    pause = 0.0002
    while True:
        mine = False
        try:
            with _open_lock(path, private) as file:
                try:
                    if mine := _take(file, path) is not False:
                        return work(file)
                finally:
                    if mine and not file.closed:
                        if not keep and sys.platform != "win32":
                            remove(path)
                        # A child that has just been forked may not have closed its copy yet.
                        with suppress(OSError):
                            _set_lock(file, False)
        finally:
            # Windows removes a file only when nobody has it open, which is just as safe.
            if mine and not keep and sys.platform == "win32":
                remove(path)
        if not wait:
            raise BlockingIOError(f"{path} is locked")
        checkpoint()
        time.sleep(pause)
        pause = min(pause * 1.5, 0.02)


def remove_if_abandoned(path: str, patience: float) -> bool:
    """Remove a file that nobody has locked or, without locks, changed for `patience` seconds."""
    with suppress(OSError), _open_lock(path, os.open) as file:
        taken = _take(file, path)
        if taken or (taken is None and time.time() - os.stat(path).st_mtime > patience):
            if sys.platform == "win32":
                file.close()
            return remove(path)
    return False


def _open_lock(path: str, opener: Callable[[str, int], int]) -> FileIO:
    if sys.platform == "win32":
        # For a moment, Windows refuses to open a file that is being removed.
        for _ in range(5):
            with suppress(PermissionError):
                return FileIO(path, "r+", opener=opener)
            time.sleep(0.002)
    with _guard:
        _locks.add(file := FileIO(path, "r+", opener=opener))
        return file


def _take(file: FileIO, path: str) -> bool | None:
    """Try the lock once. None means that the file system has no locks."""
    try:
        _set_lock(file, True)
        # The last holder may have removed the file since it was opened.
        return os.path.samestat(os.fstat(file.fileno()), os.stat(path))
    except (BUSY, FileNotFoundError):
        return False
    except OSError:
        return None


class Lease:
    """A locked file in `folder` that lists the names which this process is using, one to a line.

    The names all have one length. Those who read leases or call `add` hold the lock at `gate`.
    After a fork, parent and child use the same names, so they share the file. Neither changes it:
    the first change in each process writes a new one.
    """

    def __init__(self, folder: str, gate: str) -> None:
        self.folder, self.gate = folder, gate
        self.names: dict[int, str] = {}  # by line number
        self.blank_lines: list[int] = []
        self.new_lines = itertools.count()
        self.file: FileIO | None = None
        self.path = ""
        self.retry_below = sys.maxsize

    def add(self, name: str, user: object) -> None:
        """List `name` for as long as the object `user` is alive."""
        with _guard:
            line = self.blank_lines.pop() if self.blank_lines else next(self.new_lines)
            weakref.finalize(user, self._drop, line)
            self.names[line] = name
            if self in _unshared and os.path.exists(self.path):
                self._write(line, name)
            else:
                self._renew()

    def _drop(self, line: int) -> None:
        # The garbage collector calls this at any moment, so it never waits for the gate.
        with _guard, suppress(OSError):
            name = self.names.pop(line, "")
            self.blank_lines.append(line)
            if not self.names:
                self._switch(None, "")
            elif self in _unshared:
                if name:
                    self._write(line, " " * len(name))
            elif len(self.names) < self.retry_below:
                with_lock(self.gate, lambda _: self._renew(), wait=False, keep=True)

    def _write(self, line: int, text: str) -> None:
        # Closing the file sends the change to other machines that share the folder.
        with open(self.path, "r+b") as file:
            file.seek(line * (len(text) + 1))
            file.write(f"{text}\n".encode())

    def _renew(self) -> None:
        names = self.names.copy()
        # On a full disk, trying again for every name that is dropped would take minutes.
        self.retry_below = len(names) // 2
        blank = " " * len(next(iter(names.values()), ""))
        text = "".join(f"{names.get(n, blank)}\n" for n in range(max(names, default=-1) + 1))
        path = os.path.join(self.folder, f"{os.urandom(20).hex()}.lease")
        file = FileIO(path, "r+", opener=private)
        try:
            _take(file, path)
            with open(path, "r+b") as writer:
                writer.write(text.encode())
        except BaseException:
            file.close()
            remove(path)
            raise
        self._switch(file, path)
        _unshared.add(self)

    def _switch(self, file: FileIO | None, path: str) -> None:
        unshared, self.retry_below = self in _unshared, sys.maxsize
        _unshared.discard(self)
        old, old_path, self.file, self.path = self.file, self.path, file, path
        if old:
            old.close()
            if unshared:
                remove(old_path)

"""File objects. One that can really seek is read by position, and any other is a stream.

A dataset outlives the `with` block of its file object, and may be read in a forked child, which
would share the object's position or connection with its parent. So it reads through the object
only for as long as that is safe: just before the object is closed or the process forks, it takes a
copy of the bytes.
"""

import io
import os
import threading
from functools import partial
from typing import Any
from weakref import WeakSet, WeakValueDictionary, finalize

from fastload._core.source import ByteSource, Memory, Piped, Seekable, read_fully
from fastload._storage.unpack import unpack
from fastload._values.errors import ChangedError

# The file objects of these packages seek by unpacking everything that lies before the place.
UNPACKERS = {"gzip", "bz2", "lzma", "zipfile", "compression", "_compression", "backports"}
UNPACKERS |= {"isal", "zlib_ng", "zstandard", "pyzstd", "lz4"}
MOST_LAYERS = 8


def source_of(file: Any) -> ByteSource:
    """The bytes from the object's position on. It is left at its end, as if they had been read."""
    name = getattr(file, "name", None) or getattr(file, "path", None)
    path = os.fsdecode(name) if isinstance(name, str | os.PathLike) else None
    layers = _layers(file)
    if not all(map(_seeks, layers)):
        return Piped(file, path)
    loan = LOANS.setdefault(id(layers[-1]), _Loan())
    with loan.lock:
        try:
            start = file.tell()
            file.seek(0, io.SEEK_END)
        except (AttributeError, OSError, TypeError, ValueError):
            return Piped(file, path)
        if (end := file.tell()) <= start:
            # Devices claim to be empty, whatever they hold.
            file.seek(start)
            return Piped(file, path)
    if type(file) is io.BytesIO:
        # This shares the object's bytes, until the object is written to.
        return Memory(memoryview(file.getvalue())[start:], path)
    return FileObject(layers, loan, path, start, end - start)


def _layers(file: Any) -> list[Any]:
    """The object, then the one that it wraps, and so on."""
    layers = [file]
    for layer in layers:
        held = [*getattr(layer, "__dict__", {}).values()]
        held = [getattr(layer, "raw", None)] if hasattr(type(layer), "raw") else held
        inner = [each for each in held if hasattr(type(each), "read") and each not in layers]
        layers += inner[:1] if len(layers) < MOST_LAYERS else []
    return layers


def _seeks(layer: Any) -> bool:
    packages = {kind.__module__.partition(".")[0] for kind in type(layer).__mro__}
    if isinstance(layer, io.TextIOBase) or packages & UNPACKERS:
        return False
    try:
        if hasattr(layer, "seekable"):
            return bool(layer.seekable())
        # A tar that is read as a stream can only seek forward.
        return hasattr(layer, "seek") and "tarfile" not in packages
    except (AttributeError, ValueError):
        return False


class _Loan:
    """What the sources over one object share: its position, and the need to outlast it."""

    def __init__(self) -> None:
        self.lock, self.kept = threading.RLock(), WeakSet[FileObject]()
        self.watched: list[Any] = []
        finalize(self, _unwatch, self.watched)

    def watch(self, layer: Any) -> bool:
        """Arrange to hear of an object's closing just before it happens, if it allows that."""
        if not hasattr(layer, "close") or any(each is layer for each in self.watched):
            return True
        if "close" in getattr(layer, "__dict__", ["close"]):
            return False
        vars(layer)["close"] = partial(_copy_and_close, layer, layer.close)
        self.watched.append(layer)
        return True

    def copy(self) -> None:
        for source in list(self.kept):
            source.copy()
        _unwatch(self.watched)


# Each loan by the identity of its innermost object, for as long as a source uses it.
LOANS = WeakValueDictionary[int, _Loan]()


def _unwatch(layers: list[Any]) -> None:
    while layers:
        vars(layers.pop()).pop("close", None)


def _copy_and_close(layer: Any, close: Any, *arguments: Any, **options: Any) -> Any:
    try:
        for loan in [*LOANS.values()]:
            if any(each is layer for each in loan.watched):
                loan.copy()
    finally:
        result = close(*arguments, **options)
    return result


def _before_fork() -> None:
    for loan in [*LOANS.values()]:
        loan.copy()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


class FileObject(Seekable):
    """`size` bytes of a seekable object, from `start` on. Threads take turns with its position."""

    _copy: Seekable | None = None
    _changed: ChangedError | None = None

    def __init__(
        self, layers: list[Any], loan: _Loan, path: str | None, start: int, size: int
    ) -> None:
        self.layers, self.loan, self.path, self.start, self.size = layers, loan, path, start, size
        self._process, self._stamps = os.getpid(), _stamps(layers[-1])

    def read_at(self, buffer: memoryview, offset: int) -> None:
        if self._changed:
            raise self._changed
        if self._copy is None:
            if os.getpid() != self._process:
                raise ValueError("a file object can't be shared with a forked process; pass a path")
            with self.loan.lock:
                # Another thread may have closed the object while this one waited.
                if self._copy is None:
                    return self._read_object(buffer, offset)
        self._copy.read_at(buffer, offset)

    def _read_object(self, buffer: memoryview, offset: int) -> None:
        file = self.layers[0]
        position = file.tell()
        file.seek(self.start + offset)
        try:
            got, error = read_fully(Piped(file, self.path), buffer)
        finally:
            file.seek(position)
        if error:
            raise error
        if got < len(buffer) or _stamps(self.layers[-1]) != self._stamps:
            problem = "the file object's content changed while it was being read. Open it again."
            raise self.error(problem, None, offset + got, ChangedError)

    def keep(self) -> None:
        with self.loan.lock:
            self.loan.kept.add(self)
            if not all(map(self.loan.watch, self.layers)):
                self.copy()

    def copy(self) -> None:
        with self.loan.lock:
            self.loan.kept.discard(self)
            # A change is reported by the next read, and mustn't make the caller's `close` fail.
            try:
                self._copy = self._copy or unpack(Piped(self.open(), self.path))
            except ChangedError as error:
                self._changed = error

    def close(self) -> None:
        self.loan.kept.discard(self)
        if not self.loan.kept:
            _unwatch(self.loan.watched)
        if self._copy:
            self._copy.close()


def _stamps(file: Any) -> tuple[int, int] | None:
    """What shows that a local file has been written to."""
    if not isinstance(file, io.FileIO):
        return None
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns

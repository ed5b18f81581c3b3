"""File objects. One that can really seek is read by position, and any other is a stream.

A dataset may outlive the `with` block of its file object, or be read in a forked child. That works
where the bytes can be reached without the object: a buffer is shared, and a plain file gets a
descriptor of its own. Any other object can be read only while it is open, in its own process.
"""

import io
import os
import sys
import threading
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary, finalize

from fastload._core.source import ByteSource, Seekable, read_fully
from fastload._storage.local import File
from fastload._storage.memory import Memory
from fastload._storage.pipe import Piped
from fastload._values.errors import ChangedError, FormatError

# The file objects of these packages seek by unpacking everything that lies before the place.
UNPACKERS = {"gzip", "bz2", "lzma", "zipfile", "compression", "_compression", "backports"}
UNPACKERS |= {"isal", "zlib_ng", "zstandard", "pyzstd", "lz4"}
# The file objects of these modules give exactly the bytes of the file that they wrap.
TRANSPARENT = {"_io", "tempfile", "fsspec.implementations.local"}
MOST_LAYERS = 8

# What shows that a local file has been written to: its size and its mtime.
Stamps = tuple[int, int]

# Sources over one object share its position, and so a lock. The key is the innermost object's id.
_locks = WeakValueDictionary[int, Any]()


def source_of(file: Any) -> ByteSource:
    """The bytes from the object's position on. It is left at its end, as if they had been read."""
    name = getattr(file, "name", None) or getattr(file, "path", None)
    path = os.fsdecode(name) if isinstance(name, str | os.PathLike) else None
    layers = _layers(file)
    if not all(map(_seeks, layers)):
        return Piped(file, path)
    lock = _locks.setdefault(id(layers[-1]), threading.RLock())
    with lock:
        try:
            start = file.tell()
            file.seek(0, io.SEEK_END)
        except (AttributeError, OSError, TypeError, ValueError):
            return Piped(file, path)
        if (end := file.tell()) <= start:
            # Devices claim to be empty, whatever they hold.
            file.seek(start)
            return Piped(file, path)
    if _is_only(io.BytesIO, layers):
        # This shares the object's bytes, until the object is written to.
        return Memory(memoryview(layers[-1].getvalue())[start:], path)
    return FileObject(layers, lock, path, start, end - start)


def _layers(file: Any) -> list[Any]:
    """The object, then the one that it wraps, and so on."""
    layers = [file]
    while len(layers) < MOST_LAYERS:
        outer = layers[-1]
        if hasattr(type(outer), "raw"):
            held = [getattr(outer, "raw", None)]
        else:
            held = [*getattr(outer, "__dict__", {}).values()]
        inner = [each for each in held if hasattr(type(each), "read") and each not in layers]
        if not inner:
            break
        layers.append(inner[0])
    return layers


def _is_only(kind: type, layers: list[Any]) -> bool:
    """Whether the object is of this type, or only passes on the bytes of one that is."""
    transparent = all(type(layer).__module__ in TRANSPARENT for layer in layers)
    return transparent and type(layers[-1]) is kind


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


class FileObject(Seekable):
    """`size` bytes of a seekable object, from `start` on. Threads take turns with its position."""

    # The same file, reached without the object.
    _own: Seekable | None = None

    def __init__(
        self, layers: list[Any], lock: Any, path: str | None, start: int, size: int
    ) -> None:
        self.layers, self.lock = layers, lock
        self.path, self.start, self.size = path, start, size
        self._process = os.getpid()
        self._stamps = self._stamps_now()

    def _stamps_now(self) -> Stamps | None:
        innermost = self.layers[-1]
        return _stamps(innermost.fileno()) if isinstance(innermost, io.FileIO) else None

    def read_at(self, buffer: memoryview, offset: int) -> None:
        if own := self._own:
            return own.read_at(buffer, self.start + offset)
        name = self.path or "the file object"
        if os.getpid() != self._process:
            raise ValueError(
                f"{name} can't be used after a fork, since both processes would move the object's "
                "position. Pass a path or a URL, or open the object in this process."
            )
        with self.lock:
            if any(getattr(layer, "closed", False) is True for layer in self.layers):
                raise ValueError(
                    f"{name} is closed, and the dataset reads through it. Keep the object open "
                    "for as long as the dataset is used, or pass a path or a URL."
                )
            self._read_object(buffer, offset)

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
        if got < len(buffer) or self._stamps_now() != self._stamps:
            raise _changed(self, offset + got)

    def keep(self) -> None:
        if not (self._stamps and _is_only(io.FileIO, self.layers)):
            return
        raw = self.layers[-1]
        # Where this fails, the object serves for as long as it is open.
        with suppress(OSError):
            if sys.platform != "win32":
                self._own = _Duplicate(raw.fileno(), self.path, self._stamps)
            elif isinstance(raw.name, str) and os.path.samestat(
                os.stat(raw.name), os.fstat(raw.fileno())
            ):
                # Windows can't read from a descriptor without moving the object's position.
                self._own = File(os.path.abspath(raw.name), self.path)

    def close(self) -> None:
        super().close()
        self._own = None


class _Duplicate(Seekable):
    """A file through a copy of its descriptor, which closes when the last read lets go of it."""

    def __init__(self, descriptor: int, path: str | None, stamps: Stamps) -> None:
        self.path, self.size, self.stamps = path, stamps[0], stamps
        self.descriptor = os.dup(descriptor)
        finalize(self, os.close, self.descriptor)

    def read_at(self, buffer: memoryview, offset: int) -> None:
        if sys.platform == "win32":
            raise NotImplementedError("Windows reopens the file by its path")
        done = 0
        while done < len(buffer):
            wanted = min(len(buffer) - done, self.largest_read)
            if not (data := os.pread(self.descriptor, wanted, offset + done)):
                break
            buffer[done : done + len(data)] = data
            done += len(data)
        if done < len(buffer) or _stamps(self.descriptor) != self.stamps:
            raise _changed(self, offset + done)


def _stamps(descriptor: int) -> Stamps:
    status = os.fstat(descriptor)
    return status.st_size, status.st_mtime_ns


def _changed(source: ByteSource, offset: int) -> FormatError:
    problem = "the file object's content changed while it was being read. Open it again."
    return source.error(problem, None, offset, ChangedError)

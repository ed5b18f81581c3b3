"""From what the user passes (paths, globs, buffers, file objects) to a list of byte sources."""

import errno
import mmap
import os
import re
from collections.abc import Iterator, Set
from typing import Any, BinaryIO

from fastload._io.local import Allowance, File
from fastload._io.source import ByteSource, Memory, Piped

PATHS = (str, os.PathLike)
BUFFERS = (bytes, bytearray, memoryview, mmap.mmap)


def find_sources(source: Any, allowance: Allowance | None = None) -> list[ByteSource]:
    if isinstance(source, PATHS) and not hasattr(source, "read"):
        path = os.fspath(source)
        return _matching(path if isinstance(path, str) else os.fsdecode(path), allowance)
    if isinstance(source, BUFFERS):
        view = memoryview(source)
        return [Memory(view if view.c_contiguous else view.tobytes())]
    if hasattr(source, "read") or hasattr(source, "readinto"):
        name = getattr(source, "name", None) or getattr(source, "path", None)
        return [Piped(source, os.fsdecode(name) if isinstance(name, str | os.PathLike) else None)]
    if isinstance(source, Iterator | Set):
        raise ValueError("the order of sources matters: pass sorted(...), or the glob pattern")
    if getattr(source, "ndim", 1) != 1 or getattr(source, "itemsize", 1) != 1:
        raise ValueError("an array is a source only for open, and only one at a time")
    if isinstance(source, list | tuple):
        if not source:
            raise ValueError("the list of sources is empty")
        return [each for item in source for each in find_sources(item, allowance)]
    try:
        return find_sources(memoryview(source))
    except (TypeError, ValueError):
        raise ValueError(
            "a source is a path, a glob, bytes, a binary file object, or a list or dict of those, "
            f"not {type(source).__name__}"
        ) from None


def _matching(pattern: str, allowance: Allowance | None) -> list[ByteSource]:
    try:
        return [_at(pattern, allowance)]
    except OSError as error:
        # Windows calls a name with a wildcard invalid, rather than missing.
        if error.errno not in (errno.ENOENT, errno.EINVAL):
            raise
    import glob

    paths = glob.glob(os.path.expanduser(pattern), recursive=True)
    paths = sorted((path for path in paths if not os.path.isdir(path)), key=_natural)
    if not paths:
        raise FileNotFoundError(errno.ENOENT, "No file matches", pattern)
    return [_at(path, allowance) for path in paths]


def _natural(path: str) -> tuple[list[Any], str]:
    pieces = re.split("([0-9]+)", path)
    return [int(piece) if k % 2 else piece for k, piece in enumerate(pieces)], path


def _at(path: str, allowance: Allowance | None) -> ByteSource:
    # The file may be opened again after the working directory has changed.
    absolute = path.startswith("/") or os.path.isabs(path) or not path
    file = File(path if absolute else os.path.join(os.getcwd(), path), path, allowance)
    if file.inode.kind == "file":
        return file
    if file.inode.kind == "folder":
        hint = f"Is a directory; name its files with a glob such as {os.path.join(path, '*')!r}"
        raise IsADirectoryError(errno.EISDIR, hint, path)
    pipe = _NamedPipe(path)
    return Piped(pipe, path, owner=pipe)


class _NamedPipe:
    """It is opened at the first read, since opening waits for a writer and closing ends that."""

    file: BinaryIO | None = None

    def __init__(self, path: str) -> None:
        self.path = path

    def read(self, size: int) -> bytes:
        self.file = self.file or open(self.path, "rb", buffering=0)  # noqa: SIM115
        return self.file.read(size)

    def close(self) -> None:
        if self.file:
            self.file.close()

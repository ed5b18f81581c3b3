"""From what the user passes (paths, folders, patterns, buffers, file objects) to byte sources."""

import errno
import mmap
import os
from collections.abc import Iterator, Set
from typing import Any, BinaryIO

from fastload._core.source import ByteSource, Memory, Piped, Stream
from fastload._storage.local import Allowance, File
from fastload._storage.objects import source_of
from fastload._storage.remote import is_url
from fastload._storage.remote.find import remote_sources
from fastload._storage.walk import files_in, paths_matching

PATHS = (str, os.PathLike)
BUFFERS = (bytes, bytearray, memoryview, mmap.mmap)


def find_sources(source: Any, allowance: Allowance | None = None) -> list[ByteSource]:
    if is_url(source):
        return remote_sources([source])
    if isinstance(source, PATHS) and not hasattr(source, "read"):
        path = os.fspath(source)
        return _matching(path if isinstance(path, str) else os.fsdecode(path), allowance)
    if isinstance(source, BUFFERS):
        view = memoryview(source)
        return [Memory(view if view.c_contiguous else view.tobytes())]
    if hasattr(source, "read") or hasattr(source, "readinto"):
        return [source_of(source)]
    if isinstance(source, Iterator | Set):
        raise ValueError("the order of sources matters: pass sorted(...), or the glob pattern")
    if getattr(source, "ndim", 1) != 1 or getattr(source, "itemsize", 1) != 1:
        raise ValueError("an array is a source only for open, and only one at a time")
    if isinstance(source, list | tuple):
        if not source:
            raise ValueError("the list of sources is empty")
        if all(map(is_url, source)):
            return remote_sources(source)
        return [each for item in source for each in find_sources(item, allowance)]
    try:
        return find_sources(memoryview(source))
    except (TypeError, ValueError):
        raise ValueError(
            "a source is a path, a glob, bytes, a binary file object, or a list or dict of those, "
            f"not {type(source).__name__}"
        ) from None


def _matching(pattern: str, allowance: Allowance | None) -> list[ByteSource]:
    """An existing path always wins over the pattern that it spells."""
    try:
        file = _file(pattern, allowance)
    except OSError as error:
        # Windows calls a name with a wildcard invalid, and a long list in braces is too long.
        if error.errno not in (errno.ENOENT, errno.EINVAL, errno.ENAMETOOLONG):
            raise
    else:
        return [file] if file.inode.kind == "file" else _at(file, pattern, allowance)
    return _all_at(paths_matching(pattern), allowance)


def _file(path: str, allowance: Allowance | None) -> File:
    # The file may be opened again after the working directory has changed.
    absolute = path.startswith("/") or os.path.isabs(path) or not path
    return File(path if absolute else os.path.join(os.getcwd(), path), path, allowance)


def _all_at(paths: list[str], allowance: Allowance | None) -> list[ByteSource]:
    return [each for path in paths for each in _at(_file(path, allowance), path, allowance)]


def _at(file: File, path: str, allowance: Allowance | None) -> list[ByteSource]:
    if file.inode.kind == "file":
        return [file]
    if file.inode.kind == "folder":
        files = _all_at(files_in(path), allowance)
        for each in files:
            if not each.repeatable:
                raise each.error("it is a pipe or a device, which is read only if it is named.")
        return files or [Folder(file.inode.location, path)]
    pipe = _NamedPipe(path)
    return [Piped(pipe, path, owner=pipe)]


class Folder(ByteSource):
    """A folder whose data can only be in its subfolders, for a format that knows such a layout.

    It lies at `location`, messages call it `path`, and it has no bytes of its own.
    """

    path: str

    def __init__(self, location: str, path: str) -> None:
        self.location, self.path = location, path

    def open(self) -> Stream:
        pattern = os.path.join(self.path, "**", "*")
        problem = f"The folder has only subfolders; name their files, as in {pattern!r}"
        raise IsADirectoryError(errno.EISDIR, problem, self.path)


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

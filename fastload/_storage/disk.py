"""The local file system."""

import errno
import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import BinaryIO

from fastload._core.source import ByteSource, Stream
from fastload._kernels.executor import for_each
from fastload._storage.filesystem import Entry, FileSystem, Item, Kind, Result
from fastload._storage.local import Allowance, File
from fastload._storage.pipe import Piped

# Windows calls a name with a wildcard invalid, and a long list in braces is too long.
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.ENAMETOOLONG)
# If this many calls spend this many seconds waiting, the disk is cold or across a network.
TRIAL_CALLS, LONG_WAIT = 8, 0.002
CALLS_AT_ONCE = 16


class Disk(FileSystem):
    path = os.path

    def __init__(self, allowance: Allowance | None = None) -> None:
        self.allowance = allowance
        # The plain files that have been listed, whose inode numbers come free with the listing.
        self.inodes: dict[str, int] = {}

    def kind(self, path: str) -> Kind | None:
        try:
            mode = os.stat(path).st_mode
        except OSError as error:
            if error.errno not in (*ABSENT, errno.ELOOP):
                raise
            return "broken" if os.path.islink(path) else None
        if stat.S_ISDIR(mode):
            return "folder"
        return "file" if stat.S_ISREG(mode) else "special"

    def entries(self, folder: str, start: str = "") -> list[Entry]:
        try:
            listing = os.scandir(folder or os.curdir)
        except OSError as error:
            if error.errno not in ABSENT:
                raise
            return []
        with listing:
            return [Entry(each.name, self._kind_of(each), each.is_symlink()) for each in listing]

    def _kind_of(self, entry: os.DirEntry[str]) -> Kind:
        if entry.is_file(follow_symlinks=False):
            if os.name == "posix":
                self.inodes[entry.path] = entry.inode()
            return "file"
        if entry.is_dir(follow_symlinks=False):
            return "folder"
        try:
            return self.kind(entry.path) or "broken"
        except PermissionError:
            return "broken"

    def open(self, path: str) -> ByteSource:
        file = local_file(path, self.allowance)
        if file.inode.kind == "file":
            return file
        pipe = _NamedPipe(path)
        return Piped(pipe, path, owner=pipe)

    def open_folder(self, path: str, error: IsADirectoryError) -> "Folder":
        return Folder(_absolute(path), path, error.strerror or "")

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Threads would only slow down calls that the system answers from memory."""
        started, worked = time.perf_counter(), time.thread_time()
        results = [work(item) for item in items[:TRIAL_CALLS]]
        waited = (time.perf_counter() - started) - (time.thread_time() - worked)
        rest = items[TRIAL_CALLS:]
        if waited < LONG_WAIT:
            return [*results, *map(work, rest)]
        return results + for_each(rest, lambda item, _: work(item), CALLS_AT_ONCE, waits=True)

    def distinct(self, paths: list[str]) -> list[str]:
        inodes = set(map(self.inodes.get, paths))
        if len(inodes) == len(paths) and None not in inodes:
            return paths
        names = defaultdict[object, list[str]](list)
        for path, file in zip(paths, self.map(_identity, paths), strict=True):
            names[file].append(path)
        if len(names) == len(paths):
            return paths
        kept = {path for each in names.values() for path in _own_names(each)}
        return [path for path in dict.fromkeys(paths) if path in kept]

    def real_path(self, folder: str) -> str:
        return os.path.realpath(folder)


def _identity(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return path  # Opening it gives the error, if it is wanted.
    # Some file systems have no inode numbers, and others repeat them.
    file = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
    return file, status.st_size, status.st_mtime_ns


def _own_names(paths: list[str]) -> list[str]:
    """Which of the paths to one file count. Its own name is preferred to that of a link."""
    if own := [path for path in paths if not os.path.islink(path)]:
        return own[:1]
    # Hugging Face's cache, DVC and git-annex link files of equal content to one copy elsewhere.
    return list({os.path.basename(path): path for path in reversed(paths)}.values())


def local_file(path: str, allowance: Allowance | None) -> File:
    return File(_absolute(path), path, allowance)


def _absolute(path: str) -> str:
    """The file may be opened again after the working directory has changed."""
    if path.startswith("/") or os.path.isabs(path) or not path:
        return path
    return os.path.join(os.getcwd(), path)


class Folder(ByteSource):
    """A folder whose data can only be in its subfolders, for a format that knows such a layout.

    It lies at `location`, and messages call it `path`. Reading it is an error that gives `advice`.
    """

    path: str

    def __init__(self, location: str, path: str, advice: str = "It is a folder") -> None:
        self.location, self.path, self.advice = location, path, advice

    def open(self) -> Stream:
        raise IsADirectoryError(errno.EISDIR, self.advice, self.path)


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

"""Files that are read whole, of which there are too many to keep a byte source for each."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from fastload._core.machine import default_threads
from fastload._core.rows import Context
from fastload._kernels.executor import for_each
from fastload._kernels.origin import os_error
from fastload._kernels.paths import CHANGED_SIZE, NOT_A_FILE, WIDE_PATHS, Paths
from fastload._storage.remote import ObjectStore, RemoteObject
from fastload._storage.remote.source import IN_FLIGHT, Url
from fastload._values.arrays import BYTE, Int64s, offsets_of
from fastload._values.errors import ChangedError, FormatError
from fastload._values.lazy import lazy
from fastload._values.ragged import Strings, as_strings

# A thread takes this many files between visits to Python.
TASK_LENGTH = 64
# The mean size of a file is judged by this many.
SAMPLES = 64


class Listing:
    count: int

    def path_of(self, row: int) -> str:
        """What messages, and the field "path", call a file."""
        raise NotImplementedError

    def relative_names(self) -> bytes:
        """The files' paths from the folder that they share, each followed by a null."""
        raise NotImplementedError

    def sizes(self, rows: Int64s, threads: int) -> Int64s:
        raise NotImplementedError

    def read(self, rows: Int64s, context: Context, threads: int) -> Strings:
        raise NotImplementedError

    def _sizes_or_zero(self, rows: Int64s) -> Int64s:
        """A file that can't be read is an error only when it is wanted."""
        raise NotImplementedError

    @lazy
    def sampled_sizes(self) -> Int64s:
        rows = np.arange(0, self.count, 1 + self.count // SAMPLES, dtype=np.int64)
        return self._sizes_or_zero(rows)

    @lazy
    def mean_size(self) -> int:
        return 1 + int(self.sampled_sizes.mean())

    def digest(self, labels: Int64s) -> bytes:
        """It is the same wherever the files lie, and on every system."""
        numbers = np.concatenate([labels, self.sampled_sizes]).astype("<i8")
        return hashlib.sha256(self.relative_names() + numbers.tobytes()).digest()


class LocalListing(Listing):
    """Files below the folder at `location`, which messages call `path`.

    Each of `names` holds any number of paths from there, each followed by a null.
    """

    # The paths as the user gave them, if they weren't found by listing `path`.
    given: Sequence[str] = ()

    def __init__(self, location: str, path: str, names: Sequence[str]) -> None:
        self.path = path
        self.names = b"".join(map(_encoded, names))
        units = np.frombuffer(self.names, "<u2" if WIDE_PATHS else BYTE)
        self.offsets = np.append(0, np.flatnonzero(units == 0) + 1) * units.itemsize
        self.count = len(self.offsets) - 1
        self.paths = Paths(_encoded(os.path.join(location, "")), self.names, self.offsets)

    @classmethod
    def of(cls, folder: str, paths: Sequence[str]) -> "LocalListing":
        """Paths that are absolute, or that lead from `folder`."""
        whole = [path if path[:1] == "/" else os.path.join(folder, path) for path in paths]
        shared = _shared_folder(whole, os.sep)
        names = "\0".join(path[len(shared) :] for path in whole) + "\0"
        listing = cls(shared, shared, [names])
        listing.given = paths
        return listing

    def path_of(self, row: int) -> str:
        if self.given:
            return self.given[row]
        name = self.names[self.offsets[row] : self.offsets[row + 1]]
        text = name.decode("utf-16-le", "surrogatepass") if WIDE_PATHS else os.fsdecode(name)
        return os.path.join(self.path, text[:-1])

    def relative_names(self) -> bytes:
        if not WIDE_PATHS:
            return self.names
        text = self.names.decode("utf-16-le", "surrogatepass").replace(os.sep, "/")
        return text.encode("utf-8", "surrogatepass")

    def not_files(self) -> set[int]:
        """The rows whose path leads to no regular file."""
        rows = np.arange(self.count, dtype=np.int64)
        return set(np.flatnonzero(self._measured(rows) < 0).tolist())

    def _sizes_or_zero(self, rows: Int64s) -> Int64s:
        return np.maximum(0, self._measured(rows))

    def _measured(self, rows: Int64s) -> Int64s:
        """The size of each file, or -1 if it can't be found."""
        sizes = np.full(len(rows), -1, np.int64)

        def work(at: int, _: object) -> None:
            stop = at + TASK_LENGTH
            while failure := self.paths.measure(rows[at:stop], sizes[at:]):
                at += failure[0] + 1

        for_each(range(0, len(rows), TASK_LENGTH), work, default_threads())
        return sizes

    def sizes(self, rows: Int64s, threads: int) -> Int64s:
        sizes = np.empty(len(rows), np.int64)
        self._in_tasks(rows, lambda some, at: self.paths.measure(some, sizes[at:]), threads)
        return sizes

    def read(self, rows: Int64s, context: Context, threads: int) -> Strings:
        def fill(some: Int64s, at: int) -> tuple[int, int] | None:
            if context.progress:
                context.progress(len(some))
            return self.paths.read(some, offsets[at:], data)

        sizes = self.sizes(rows, threads)
        # Added as floats, the sizes of sparse files can't overflow.
        context.budget.spend(int(sizes.sum(dtype=float)))
        offsets = offsets_of(sizes)
        data = np.empty(offsets[-1], BYTE)
        self._in_tasks(rows, fill, threads)
        return Strings._trusted(data, offsets)

    def _in_tasks(
        self, rows: Int64s, call: Callable[[Int64s, int], tuple[int, int] | None], threads: int
    ) -> None:
        def work(at: int, _: object) -> None:
            if failure := call(rows[at : at + TASK_LENGTH], at):
                raise self._error(int(rows[at + failure[0]]), failure[1])

        for_each(range(0, len(rows), TASK_LENGTH), work, threads)

    def _error(self, row: int, status: int) -> Exception:
        path = self.path_of(row)
        if status == NOT_A_FILE:
            return FormatError("it is named as a record, but is no regular file.", path, row)
        if status == CHANGED_SIZE:
            return ChangedError("the file changed while it was being read.", path, row)
        error = os_error(status, path)
        if isinstance(error, FileNotFoundError):
            problem = "the file is a broken link, or was removed after it was listed."
            return ChangedError(problem, path, row)
        return error


class RemoteListing(Listing):
    """Each record is one request, and many of those are under way at once."""

    def __init__(self, urls: Sequence[Url]) -> None:
        self.urls = urls
        self.count = len(urls)
        self.stores: dict[str, ObjectStore] = {}

    def path_of(self, row: int) -> str:
        return self.urls[row].name

    def relative_names(self) -> bytes:
        paths = [url.parts()[1] for url in self.urls]
        start = len(_shared_folder(paths, "/"))
        return "".join(f"{path[start:]}\0" for path in paths).encode(errors="surrogatepass")

    def _object(self, row: int) -> RemoteObject:
        url = self.urls[row]
        scheme = url.partition(":")[0]
        # Finding a store means reading the whole environment.
        if scheme not in self.stores:
            self.stores[scheme] = url.store
        return self.stores[scheme].object(str(url), *url.expected)

    def _size(self, row: int, _: object = None) -> int:
        found = self._object(row)
        if found.size is None:
            found.head(1)
        return sum(map(len, found.chunks())) if found.size is None else found.size

    def sizes(self, rows: Int64s, threads: int) -> Int64s:
        return np.array(for_each(rows.tolist(), self._size, IN_FLIGHT, waits=True), np.int64)

    def _sizes_or_zero(self, rows: Int64s) -> Int64s:
        def size(row: int, _: object) -> int:
            with suppress(FileNotFoundError):
                return self._size(row)
            return 0

        return np.array(for_each(rows.tolist(), size, IN_FLIGHT, waits=True), np.int64)

    def read(self, rows: Int64s, context: Context, threads: int) -> Strings:
        def download(row: int, _: object) -> bytes:
            chunks = []
            for chunk in self._object(row).chunks():
                context.budget.spend(len(chunk))
                chunks.append(chunk)
            if context.progress:
                context.progress(1)
            return b"".join(chunks)

        contents = for_each(rows.tolist(), download, IN_FLIGHT, waits=True)
        strings = as_strings(contents)
        # Like every other result, it can be written to.
        return Strings._trusted(strings.values.copy(), strings.offsets)


def _shared_folder(paths: Sequence[str], separator: str) -> str:
    shared = os.path.commonprefix(paths)  # noqa: RUF071 (commonpath would respell the paths)
    return shared[: shared.rfind(separator) + 1]


def _encoded(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass") if WIDE_PATHS else os.fsencode(text)

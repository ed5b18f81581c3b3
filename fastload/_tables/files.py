"""Records that are whole files, each with a label."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from fastload._core.conversion import Output
from fastload._core.options import Settings
from fastload._core.rows import Context, Places, Rows, StoredRows, Targets, listed
from fastload._core.schema import Column, Columns
from fastload._core.source import ByteSource, Location
from fastload._kernels.executor import for_each
from fastload._kernels.origin import os_error
from fastload._kernels.paths import CHANGED_SIZE, NOT_A_FILE, WIDE_PATHS, Paths
from fastload._tables.memory import table_of
from fastload._values.arrays import BYTE, Int64s, offsets_of
from fastload._values.errors import ChangedError, FormatError
from fastload._values.lazy import lazy
from fastload._values.ragged import Strings

# A thread takes this many files between visits to Python.
TASK_LENGTH = 64
# The mean size of a file is judged by this many.
SAMPLES = 64


class Listing:
    """Files below the folder at `location`, which messages call `path`, with no object for each.

    Each of `names` holds any number of paths from there, each followed by a null.
    """

    def __init__(self, location: str, path: str, names: Sequence[str]) -> None:
        self.path, self.names = path, b"".join(map(_encoded, names))
        units = np.frombuffer(self.names, "<u2" if WIDE_PATHS else BYTE)
        self.offsets = np.append(0, np.flatnonzero(units == 0) + 1) * units.itemsize
        self.paths = Paths(_encoded(os.path.join(location, "")), self.names, self.offsets)

    def path_of(self, row: int) -> str:
        name = self.names[self.offsets[row] : self.offsets[row + 1]]
        text = name.decode("utf-16-le", "surrogatepass") if WIDE_PATHS else os.fsdecode(name)
        return os.path.join(self.path, text[:-1])

    @lazy
    def sampled_sizes(self) -> Int64s:
        count = len(self.offsets) - 1
        rows = np.arange(0, count, 1 + count // SAMPLES, dtype=np.int64)
        sizes = np.zeros(len(rows), np.int64)
        # One at a time, so that a file that can't be read is an error only when it is wanted.
        for k in range(len(rows)):
            self.paths.measure(rows[k : k + 1], sizes[k:])
        return sizes

    @lazy
    def mean_size(self) -> int:
        return 1 + int(self.sampled_sizes.mean())

    def digest(self, labels: Int64s) -> bytes:
        """It is the same wherever the folder lies, and on every system."""
        names = self.names
        if WIDE_PATHS:
            text = names.decode("utf-16-le", "surrogatepass").replace(os.sep, "/")
            names = text.encode("utf-8", "surrogatepass")
        numbers = np.concatenate([labels, self.sampled_sizes]).astype("<i8")
        return hashlib.sha256(names + numbers.tobytes()).digest()

    def read(self, rows: Int64s, context: Context, threads: int) -> Strings:
        def in_tasks(call: Callable[[Int64s, int], tuple[int, int] | None]) -> None:
            def work(at: int, _: object) -> None:
                if failure := call(rows[at : at + TASK_LENGTH], at):
                    raise self._error(int(rows[at + failure[0]]), failure[1])

            for_each(range(0, len(rows), TASK_LENGTH), work, threads)

        def fill(some: Int64s, at: int) -> tuple[int, int] | None:
            if context.progress:
                context.progress(len(some))
            return self.paths.read(some, offsets[at:], data)

        sizes = np.empty(len(rows), np.int64)
        in_tasks(lambda some, at: self.paths.measure(some, sizes[at:]))
        # Added as floats, the sizes of sparse files can't overflow.
        context.budget.spend(int(sizes.sum(dtype=float)))
        offsets = offsets_of(sizes)
        data = np.empty(offsets[-1], BYTE)
        in_tasks(fill)
        return Strings._trusted(data, offsets)

    def _error(self, row: int, status: int) -> Exception:
        path = self.path_of(row)
        if status == NOT_A_FILE:
            return FormatError("it is named as an image, but is no regular file.", path, row)
        if status == CHANGED_SIZE:
            return ChangedError("the file changed while it was being read.", path, row)
        error = os_error(status, path)
        if isinstance(error, FileNotFoundError):
            problem = "the file is a broken link, or was removed after its folder was opened."
            return ChangedError(problem, path, row)
        return error


def _encoded(text: str) -> bytes:
    return text.encode("utf-16-le", "surrogatepass") if WIDE_PATHS else os.fsencode(text)


class FolderRows(StoredRows):
    """The fields "image" and "label". `classes` has each label's name."""

    def __init__(
        self, listing: Listing, labels: Int64s, classes: list[str], settings: Settings
    ) -> None:
        self.listing, self.classes, self.settings = listing, classes, settings
        self.count, self.labels = len(labels), table_of(labels, settings)
        self.label_array = labels
        self.columns = {"image": Column(BYTE, (), 1, True), "label": Column(labels.dtype)}

    def plan(self, outputs: Sequence[Output]) -> Self:
        planned = super().plan(outputs)
        planned.labels = self.labels.plan(
            [
                Output(each.name, None, each.column, each.convert, each.bounds)
                for each in outputs
                if each.field == "label"
            ]
        )
        return planned

    @property
    def digest(self) -> bytes:
        return self.listing.digest(self.label_array)

    def record_size(self) -> int:
        return self.listing.mean_size

    def location(self, row: int) -> Location:
        file = ByteSource()
        file.path = self.listing.path_of(row)
        return Location(file, row, 0)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        names = [output.name for output in self.outputs if output.field == "image"]
        quiet = replace(context, progress=None) if names and context.progress else context
        self.labels.read(rows, targets, places, quiet)
        if not names:
            return {}
        threads = context.threads or self.settings.threads_for(len(rows) * self.record_size())
        return dict.fromkeys(names, self.listing.read(listed(rows, 0)[0], context, threads))

"""Row sources over users' own objects."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from fastload._core.records import (
    MisfitError,
    Values,
    column_of,
    require_count,
)
from fastload._core.rows import Context, Targets
from fastload._core.schema import Column, Columns
from fastload._kernels.executor import checkpoint
from fastload._tables.user import BYTES_AT_A_TIME, RECORDS_AT_A_TIME, UserRows
from fastload._values.arrays import Int64s, native

# Any other object may move a file's position as it reads, so one thread at a time uses it.
THREAD_SAFE_PACKAGES = ("h5py", "zarr", "torch", "dask", "jax", "jaxlib")
# The lock of each object that is being read, by its id, so that all its datasets share one.
_locks: WeakValueDictionary[int, AbstractContextManager[Any]] = WeakValueDictionary()
_locks_lock = threading.Lock()


class ObjectRows(UserRows):
    """The items of any object with `__len__` and `__getitem__`."""

    def __init__(self, source: Any, count: int) -> None:
        super().__init__()
        self.source = source
        self.giver = f"the source (a {type(source).__name__})"
        self.count = count
        self._set_schema()

    def _set_schema(self) -> None:
        self.infer(map(self._record, range(self.index())), ())

    def provenance(self) -> object:
        return id(self.source), list(self.schema)

    def _record(self, row: int) -> Values:
        checkpoint()
        with self._turn():
            return self.values_of(self._item(row, f"row {row}"), row)

    def _item(self, key: Any, where: str) -> Any:
        try:
            return self.source[key]
        except Exception as error:
            self.blame(error, where)

    def _turn(self) -> AbstractContextManager[Any]:
        with _locks_lock:
            return _locks.setdefault(id(self.source), threading.RLock())

    def columns_for(
        self, rows: Int64s, places: Int64s, targets: Targets, context: Context
    ) -> Columns:
        return self.from_records([*map(self._record, rows.tolist())], rows)

    def record_size(self) -> int:
        return max(1, sum(column.least_size for column in self.given.values()))


class ArrayRows(ObjectRows):
    """An object with `shape` and `dtype`, which takes a slice or ascending indices."""

    def _set_schema(self) -> None:
        dtype = self.source.dtype
        if isinstance(dtype, np.dtype) and dtype.kind not in "OSUT":
            self.schema = self.given = {None: Column(native(dtype), tuple(self.source.shape[1:]))}
            return
        records: Iterator[Values] = (
            {None: self._rows(slice(k, k + 1), k)[0]} for k in range(self.index())
        )
        # An array of objects is how HDF5 and others hold rows of different lengths.
        first = next(iter(self._rows(slice(0, 1), 0)), 0)
        self.infer(records, [None] if dtype == np.dtype(object) and np.ndim(first) else ())

    def most_rows(self, context: Context) -> int:
        if self.given[None].depth:
            return RECORDS_AT_A_TIME
        return 1 + BYTES_AT_A_TIME // self.record_size()

    def _turn(self) -> AbstractContextManager[Any]:
        package = type(self.source).__module__.partition(".")[0]
        return nullcontext() if package in THREAD_SAFE_PACKAGES else super()._turn()

    def _rows(self, key: slice | Int64s, first: int) -> Any:
        with self._turn():
            return self.values_of(self._item(key, f"the rows from {first} on"), first)[None]

    def columns_for(
        self, rows: Int64s, places: Int64s, targets: Targets, context: Context
    ) -> Columns:
        # HDF5 takes only ascending indices, each once, and a slice is quickest everywhere.
        wanted, order = np.unique(rows, return_inverse=True)
        first, last = int(wanted[0]), int(wanted[-1])
        is_run = last - first + 1 == len(wanted)
        values = self._rows(slice(first, last + 1) if is_run else wanted, first)
        try:
            require_count(values, len(wanted))
            column = column_of(values, None, self.schema[None])
        except MisfitError as error:
            raise self.misfit(error, int(wanted[error.index or 0])) from None
        return {None: column if np.array_equal(rows, wanted) else column[order]}


def rows_of_object(source: Any) -> ObjectRows:
    # A pandas Series would take a row number for one of its labels.
    source = source.array if hasattr(source, "iloc") else source
    if not (hasattr(source, "shape") and hasattr(source, "dtype")):
        return ObjectRows(source, len(source))
    if not source.shape:
        raise ValueError("an array needs a record axis")
    return ArrayRows(source, int(source.shape[0]))


def _after_fork() -> None:
    """The threads that held these locks don't exist in the child."""
    global _locks_lock
    _locks_lock = threading.Lock()
    _locks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

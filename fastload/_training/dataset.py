"""`open` and `Dataset`: records by row number, read from where they lie."""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from fastload._engine.reader import Reader
from fastload._engine.settings import Settings
from fastload._engine.windows import windows_of
from fastload._io.cache import Cache
from fastload._io.files import File
from fastload._opening import Resolved, all_inputs, open_source, resolve
from fastload._training.batches import Batches
from fastload._values.arrays import is_one_row, one_row, select_rows, whole_number

Change = Callable[..., Reader]


def open(
    source: Any,
    *,
    format: Any = None,
    fields: Any = None,
    convert: Any = None,
    bounds: Any = None,
    compression: str | None = "auto",
    on_error: str = "raise",
    mmap: bool = False,
    cache_dir: Any = None,
    threads: int | None = None,
) -> "Dataset":
    """Open files for random access and batches, without loading them.

    The arguments are those of `load`, and `source` may also be what `load` returns.

    mmap: Map the files. Gathers of small rows are several times faster, but a file that shrinks
        during a read can kill the process, and mapped pages count as resident memory.
    cache_dir: Where indexes and unpacked copies go. By default `FASTLOAD_CACHE`, or else the
        user's cache directory.

    >>> fl.save("numbers.npy", np.arange(10) * 10)
    >>> with fl.open("numbers.npy") as ds:
    ...     print(len(ds), ds[3], ds[[9, 0]])
    10 30 [90  0]
    """
    settings = Settings.of(threads, on_error)
    settings.cache = Cache(cache_dir)
    resolved = resolve(source, arrays=True)
    for each in all_inputs(resolved):
        if isinstance(each, File):
            each.mapped = bool(mmap)
    # The recipe outlives this call, so it mustn't follow later changes to the caller's dicts.
    fields = (
        list(fields) if isinstance(fields, Iterable) and not isinstance(fields, str) else fields
    )
    format, convert, bounds = deepcopy((format, convert, bounds))
    dataset = _Recipe(resolved, format, compression, settings, fields, convert, bounds).open()
    dataset._reader.warn_of_losses()
    return dataset


@dataclass(frozen=True)
class _Recipe:
    """All that it takes to open a dataset again, and so what it pickles as."""

    source: Resolved
    format: Any
    compression: str | None
    settings: Settings
    fields: Any
    convert: Any
    bounds: Any
    changes: tuple[tuple[Change, tuple[Any, ...]], ...] = ()

    def open(self) -> "Dataset":
        opened = open_source(self.source, self.format, self.compression, self.settings, self.fields)
        if not opened.fields:
            raise ValueError("the source has no fields, and so no records")
        reader = Reader(opened.fields, self.settings, self.fields, self.convert, self.bounds)
        for table in reader.tables:
            table.make_repeatable()
        for change, arguments in self.changes:
            reader.index()
            reader = change(reader, *arguments)
        return Dataset(self, reader, opened.format)


class Dataset:
    """Records by row number. `open` makes one.

    `ds[i]` is one record, and `ds[a:b]` and `ds[indices]` are batches like those of `load`. A
    dataset is thread-safe, survives `fork`, pickles as paths, and keeps few files open.

    >>> ds = fl.open({"x": np.arange(4.0), "y": np.array([1, 0, 1, 1])})
    >>> ds[1:3]
    {'x': array([1., 2.]), 'y': array([0, 1])}
    """

    def __init__(self, recipe: _Recipe, reader: Reader, format: Any) -> None:
        self._recipe, self._reader, self._format = recipe, reader, format
        self._length, self._closed = reader.prepare(), False

    def __reduce__(self) -> tuple[Any, ...]:
        self._open_reader()
        return _Recipe.open, (self._recipe,)

    def _view(self, change: Change, *arguments: Any) -> "Dataset":
        """A dataset of the same files, whose reader is `change(reader, *arguments)`."""
        recipe = replace(self._recipe, changes=(*self._recipe.changes, (change, arguments)))
        return Dataset(recipe, change(self._open_reader(), *arguments), self._format)

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        columns = ", ".join(
            f"{o.name or 'array'}: {o.column._replace(dtype=o.dtype)}" for o in self._reader.outputs
        )
        return f"<Dataset of {self._length:,} records; {columns}>"

    @property
    def format(self) -> Any:
        """The name, `Layout` or `Example` in use. Pass it as `format=` to read other files alike.

        >>> fl.save("train.tfrecord", {"label": np.array([1, 2])})
        >>> fl.open("train.tfrecord").format
        Example(features={'label': Feature('int64')}, lists={})
        """
        return self._format

    @property
    def schema(self) -> Any:
        """`(dtype, record shape)`, or a dict of them. None is a variable axis; `bytes`, a string.

        >>> fl.open(np.zeros((5, 3), "u1"), convert="float32").schema
        (dtype('float32'), (3,))
        """
        pairs = {o.name: o.column._replace(dtype=o.dtype).schema for o in self._reader.outputs}
        return next(iter(pairs.values())) if self._reader.bare else pairs

    def __getitem__(self, key: Any) -> Any:
        if not is_one_row(key):
            return self.take(key)
        row = one_row(key, self._length)
        batch = self._open_reader().read(np.array([row], np.int64))
        return batch[0] if self._reader.bare else {name: rows[0] for name, rows in batch.items()}

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(self._length))

    def take(self, indices: Any, *, out: Any = None) -> Any:
        """The records at `indices`, in that order, in new arrays or in `out`.

        >>> fl.open(np.arange(10, 20)).take([3, -1], out=np.empty(2, "int64"))
        array([13, 19])
        """
        return self._open_reader().read(select_rows(indices, self._length), out)

    def windows(self, size: int, step: int | None = None) -> "Dataset":
        """A dataset of runs of `size` consecutive records, one every `step` (by default, `size`).

        It is meant for token files, and needs fixed-size records. No window spans two files.
        It is a dataset of its own: closing either one leaves the other usable.

        >>> fl.open(np.arange(7)).windows(3, step=2)[:]
        array([[0, 1, 2],
               [2, 3, 4],
               [4, 5, 6]])
        """
        size = whole_number("size", size, 1)
        step = size if step is None else whole_number("step", step, 1)
        # Any step past the end gives the same windows, and a huge one would overflow a stride.
        return self._view(windows_of, size, min(step, self._length + 1))

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: bool | str = False,
        seed: int = 0,
        drop_last: bool | None = None,
        rank: int = 0,
        world_size: int = 1,
        transform: Callable[[Any, Any], Any] | None = None,
        prefetch: int = 2,
    ) -> Batches:
        """Batches for training; each `for` loop over them is one epoch.

        shuffle: False, True for a global shuffle, or "blocks" for data that is larger than memory.
        drop_last: Whether to drop a last step that isn't full. With several ranks it must be
            given: True to train, False to evaluate every record once.
        transform: `transform(batch, rng)` runs on the prefetch threads, with a reproducible `rng`.
        prefetch: How many batches are prepared ahead. 0 uses no threads.

        >>> [batch.tolist() for batch in fl.open(np.arange(5)).batches(2)]
        [[0, 1], [2, 3], [4]]
        """
        return Batches(
            self,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            rank=rank,
            world_size=world_size,
            transform=transform,
            prefetch=prefetch,
        )

    def close(self) -> None:
        """Close the files. Arrays that were read stay valid, and further reads are a `ValueError`.

        >>> fl.open(np.arange(3)).close()
        """
        self._closed = True
        for table in self._reader.tables:
            table.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open_reader(self) -> Reader:
        if self._closed:
            raise ValueError("the dataset is closed")
        return self._reader

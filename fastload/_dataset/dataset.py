"""`Dataset`: records by row number, read from where they lie."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any, Literal, Self, SupportsIndex

import numpy as np

from fastload import _views as views
from fastload._batching.batches import Batches
from fastload._core.options import Settings
from fastload._core.rows import StoredRows
from fastload._dataset.arguments import (
    by_field,
    checked_out,
    chosen_fields,
    measured_field,
    old_names,
    settled_fields,
    with_out,
)
from fastload._dataset.base import BaseDataset
from fastload._dataset.joining import concat_of, mix_of
from fastload._dataset.opening import Resolved, open_source
from fastload._dataset.pickling import call_of, state_of
from fastload._stages.kinds import is_stage, with_stages
from fastload._stages.map import Mapped
from fastload._tables.joins import SideBySide
from fastload._values.arrays import Int64s, is_one_row, one_row, select_rows, whole_number
from fastload._values.types import Conversions, Formats, Lengths, Out, Selection, Shuffle
from fastload._views.arguments import checked_fill, checked_seed, chosen_rows, cuts_for


class Dataset(BaseDataset):
    """Records by row number. `open` makes one.

    `ds[i]` is one record, and `ds[a:b]` and `ds[indices]` are batches like those of `load`. A
    dataset is thread-safe, survives `fork`, pickles as paths, and keeps few files open.

    Examples
    --------
    >>> ds = fl.open({"x": np.arange(4.0), "y": np.array([1, 0, 1, 1])})
    >>> ds[1:3]
    {'x': array([1., 2.]), 'y': array([0, 1])}
    """

    def __getstate__(self) -> dict[str, Any]:
        self._require_open()
        return state_of(*self._call)

    def __setstate__(self, state: dict[str, Any]) -> None:
        call, arguments = call_of(state)
        vars(self).update(vars(CALLS[call](*arguments)))

    def _field(self, name: str | None) -> "Dataset":
        """A view of one column."""
        names = list(self._source.schema)
        chosen = names[0] if name is None and len(names) == 1 else name
        if chosen not in names:
            raise ValueError(f"field must be one of {names}, not {name!r}")
        return self._view(self._source.only([chosen]), "field", name, bare=True)

    def __repr__(self) -> str:
        schema = self._source.schema
        columns = ", ".join(f"{name or 'array'}: {column}" for name, column in schema.items())
        return f"<Dataset of {len(self):,} records; {columns}>"

    @property
    def format(self) -> Formats:
        """The name, `Layout` or `Example` in use. Pass it as `format=` to read other files alike.

        Examples
        --------
        >>> fl.save("train.tfrecord", {"label": np.array([1, 2])})
        >>> fl.open("train.tfrecord").format
        Example(features={'label': Feature('int64')}, lists={})
        """
        return self._format

    @property
    def classes(self) -> list[str] | None:
        """For an image folder or a `ClassLabel` column, the name of each label. Otherwise None.

        >>> fl.open(np.arange(3)).classes is None
        True
        """
        return views.classes_of(self._source)

    @property
    def schema(self) -> Any:
        """`(dtype, record shape)`, or a dict of them. None is a variable axis; `bytes`, a string.

        Examples
        --------
        >>> fl.open(np.zeros((5, 3), "u1"), convert="float32").schema
        (dtype('float32'), (3,))
        """
        schema = self._source.schema
        pairs = {name: column.schema for name, column in schema.items()}
        return next(iter(pairs.values())) if self._bare else pairs

    def __len__(self) -> int:
        return self._source.index()

    def __getitem__(self, key: SupportsIndex | Selection) -> Any:
        if not is_one_row(key):
            return self.take(key)  # type: ignore[arg-type]
        row = one_row(key, len(self))
        batch = self._read(np.array([row], np.int64))
        return batch[0] if self._bare else {name: rows[0] for name, rows in batch.items()}

    def __getitems__(self, indices: Sequence[SupportsIndex]) -> list[Any]:
        """`[ds[i] for i in indices]`, read in one gather. torch's `DataLoader` calls this."""
        # A sampler of batches makes each index a list of rows.
        if not (len(indices) and is_one_row(indices[0])):
            return [self[index] for index in indices]
        batch = self.take(indices)  # type: ignore[arg-type]
        if self._bare:
            return list(batch)
        records = zip(*batch.values(), strict=True)
        return [dict(zip(batch, record, strict=True)) for record in records]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def take(self, indices: Selection, *, out: Out = None) -> Any:
        """The records at `indices`, in that order, in new arrays or in `out`.

        Parameters
        ----------
        indices
            A slice, an integer array or a mask.
        out
            As for `load`.

        Examples
        --------
        >>> fl.open(np.arange(10, 20)).take([3, -1], out=np.empty(2, "int64"))
        array([13, 19])
        """
        rows = select_rows(indices, len(self))
        if out is None:
            return self._read(rows)
        arrays = checked_out(out, list(self._source.schema), [self._source], len(rows))
        return with_out(self._read(rows, arrays), out)

    def select(self, rows: Selection) -> "Dataset":
        """A view of some of the records.

        Parameters
        ----------
        rows
            A slice, a range, an integer array or a mask, with numpy's meaning. An array or a mask
            costs 8 bytes for each chosen record.

        Examples
        --------
        >>> fl.open(np.arange(10, 20)).select([3, -1])[:]
        array([13, 19])
        """
        chosen = chosen_rows(rows, len(self))
        if isinstance(chosen, range):
            return self._view(views.Sliced(self._source, chosen), "select", chosen)
        return self._view(views.Picked(self._source, chosen), "select", chosen)

    def shuffled(self, seed: int = 0) -> "Dataset":
        """A view of the records in one fixed order, unrelated to those that `batches` makes.

        Parameters
        ----------
        seed
            Chooses the order, which depends on nothing else but the number of records.

        Examples
        --------
        >>> fl.open(np.arange(6)).shuffled()[:]
        array([2, 5, 1, 0, 3, 4])
        """
        seed = checked_seed(seed)
        return self._view(views.Shuffled(self._source, seed), "shuffled", seed)

    def split(self, sizes: Iterable[float]) -> list["Dataset"]:
        """Consecutive views that cover the dataset. Call `shuffled` first for a random split.

        Parameters
        ----------
        sizes
            Integers are counts, which must add up to the length. Floats are shares, which must add
            up to 1; the cuts are then at `round(cumulative share * len(ds))`.

        Examples
        --------
        >>> [part[:].tolist() for part in fl.open(np.arange(5)).split([0.8, 0.2])]
        [[0, 1, 2, 3], [4]]
        """
        return [self.select(range(*cuts)) for cuts in pairwise(cuts_for(sizes, len(self)))]

    def numbered(self, name: str = "row") -> "Dataset":
        """A view with one more field: each record's number in this dataset, as int64.

        Parameters
        ----------
        name
            The new field's name. A bare column becomes the field "data".

        Examples
        --------
        >>> fl.open(np.arange(10, 20)).numbered()[[7, 2]]
        {'data': array([17, 12]), 'row': array([7, 2])}
        """
        source = self._named("data")
        if not isinstance(name, str) or name in source.schema:
            raise ValueError(f"name must be a string that no field has yet, not {name!r}")
        both = SideBySide([source, views.RowNumbers(name, len(self))], [*source.schema, name])
        both.index()
        return self._view(both, "numbered", name, bare=False)

    def select_fields(self, fields: str | Iterable[str]) -> "Dataset":
        """A view of some of the fields. The others are neither read nor decoded.

        Parameters
        ----------
        fields
            One name, to get that column, or a list of names, to get a dict.

        Examples
        --------
        >>> ds = fl.open({"x": np.arange(3), "y": np.array([1, 0, 1])})
        >>> ds.select_fields("y")[:], ds.select_fields(["y"])[:]
        (array([1, 0, 1]), {'y': array([1, 0, 1])})
        """
        fields = settled_fields(fields)
        names = chosen_fields(self._source.schema, fields)
        source = self._source.only(names)
        if list(source.schema) != names:
            source = views.Renamed(source, {name: name for name in names})
        bare = self._bare if fields is None else names == [fields]
        return self._view(source, "select_fields", fields, bare=bare)

    def rename(self, names: Mapping[Any, str]) -> "Dataset":
        """A view in which some fields have other names.

        Parameters
        ----------
        names
            The new name for each old one. `{None: name}` makes a field of an unnamed array.

        Examples
        --------
        >>> fl.open({"jpg": np.arange(2), "cls": np.array([1, 0])}).rename({"cls": "label"})[:]
        {'jpg': array([0, 1]), 'label': array([1, 0])}
        """
        source = views.Renamed(self._source, old_names(self._source.schema, names))
        bare = self._bare and None not in names
        return self._view(source, "rename", dict(names), bare=bare)

    def convert(self, convert: Conversions) -> "Dataset":
        """A view whose fields are converted as they are read, as fast as `open` would do it.

        Parameters
        ----------
        convert
            As for `open`: a dtype, a `Convert`, an `Image` or a `Pad`, or a dict of them by field.

        Examples
        --------
        >>> train, validation = fl.open(np.arange(4, dtype="u1")).split([3, 1])
        >>> train.convert(fl.Convert("float32", divide=2))[:]
        array([0. , 0.5, 1. ], dtype=float32)
        """
        # A pickle repeats this call, so it mustn't follow later changes to the caller's dict.
        convert = deepcopy(convert)
        schema = self._source.schema
        pads, converts = views.split_pads(by_field("convert", convert, list(schema), schema))
        casts = {
            name: views.Cast(each)
            for name, each in converts.items()
            if each is not None and not is_stage(each)
        }
        source = with_stages(views.with_casts(self._source, casts), converts, self._settings)
        source = views.with_pads(source, pads)
        bare = self._bare and len(source.schema) == 1
        return self._view(source, "convert", convert, bare=bare)

    def map(
        self,
        function: Callable[..., Any],
        *,
        batched: bool = False,
        ragged: str | Iterable[str] | bool = (),
    ) -> "Dataset":
        """A view whose records are what a function makes of these, each time that they are read.

        The function is called at once for the first record or two, whose results set the schema. In
        `batches` it runs on the prefetch threads. To keep its results, `save` the view.

        Parameters
        ----------
        function
            `function(record)` or `function(record, rng)` returns a number, an array, a list, a
            string, or a dict of them. `rng` depends on the seed, the epoch and the row.
        batched
            Whether it gets a batch, and returns columns with as many rows.
        ragged
            The fields whose arrays differ in length, or True if it returns such an array and no
            dict. A list is always ragged.

        Examples
        --------
        >>> words = fl.open([{"text": "to be"}, {"text": "or not to be"}])
        >>> words.map(lambda record: [len(word) for word in record["text"].split()])[:].tolist()
        [[2, 2], [2, 3, 2, 2]]
        """
        self._require_open()
        if not callable(function):
            raise TypeError(f"map needs a function, not {function!r:.60}")
        if not isinstance(ragged, bool):
            ragged = [ragged] if isinstance(ragged, str) else list(ragged)
        return _map(self, function, bool(batched), ragged)

    def lengths(self, field: str | None = None) -> Int64s:
        """The length of each record's field, before any `Pad`. A string's length is in bytes.

        They come from the files' index, or else from one pass, whose result is cached.

        Parameters
        ----------
        field
            It may be left out if only one field varies in length.

        Examples
        --------
        >>> ds = fl.open(fl.Ragged(np.arange(9), [0, 3, 4, 9]))
        >>> ds.lengths(), len(ds.select(ds.lengths() > 1))
        (array([3, 1, 5]), 2)
        """
        self._require_open()
        name = measured_field(self._source.schema, field)
        return views.lengths_of(self._source, name, self._settings)

    def pack(
        self,
        size: int,
        step: int | None = None,
        *,
        whole: bool = False,
        fill: float | Mapping[str, float] = 0,
        overflow: Literal["raise", "split", "truncate"] = "raise",
    ) -> "Dataset":
        """A view whose rows have one size, and are filled with documents of variable length.

        By default the documents lie end to end, and rows are cut from them. With `whole=True` none
        is cut: rows are filled by best fit, and then with `fill`.

        All fields must be ragged, with equal lengths; a bare column becomes the field "tokens". The
        field "positions" (int32) counts from 0 at the start of each row and of each document. With
        `whole=True`, "segments" (int32) numbers a row's documents from 1, and both are 0 in the
        filler. This call makes one pass over the documents' lengths, and keeps up to 16 bytes for
        each, or 32 with `whole=True`.

        Parameters
        ----------
        size
            The values in a row. Without `whole`, an incomplete last row is left out.
        step
            A row starts every `step` values; by default, every `size`. Not with `whole`.
        whole
            Whether to keep each document in one row. The rows depend only on the lengths.
        fill
            With `whole`, the filler: a number, or a dict by field, with 0 for the other fields.
        overflow
            With `whole`, what becomes of a document that is longer than `size`. It is an error, or
            is "split" into several, or only its start is kept ("truncate").

        Examples
        --------
        >>> documents = fl.open(fl.Ragged(np.arange(1, 10), [0, 3, 7, 9]))
        >>> rows = documents.pack(4)[:]
        >>> rows["tokens"].tolist(), rows["positions"].tolist()
        ([[1, 2, 3, 4], [5, 6, 7, 8]], [[0, 1, 2, 0], [0, 1, 2, 0]])
        >>> sorted(documents.pack(5, whole=True, fill=-1)[:]["tokens"].tolist())
        [[1, 2, 3, 8, 9], [4, 5, 6, 7, -1]]
        """
        if whole:
            if step is not None:
                raise ValueError("rows of whole documents don't overlap, so they take no step")
            return self._pack_whole(size, fill, overflow)
        if fill != 0 or overflow != "raise":
            raise ValueError("fill and overflow are for whole=True; other rows are always full")
        size = whole_number("size", size, 1)
        step = size if step is None else whole_number("step", step, 1)
        packed = views.EndToEnd(self._named("tokens"), size, step, self._settings)
        return self._view(packed, "pack", size, step, bare=False)

    def _pack_whole(self, size: int, fill: Any, overflow: str) -> "Dataset":
        size = whole_number("size", size, 1)
        documents = self._named("tokens")
        fill = checked_fill(fill, documents.schema)
        packed = views.PackedWhole(documents, size, fill, overflow, self._settings)
        return self._view(packed, "pack_whole", size, fill.given, overflow, bare=False)

    def windows(self, size: int, step: int | None = None) -> "Dataset":
        """A view whose records are runs of consecutive records.

        It is meant for token files, and needs fixed-size records. No window spans two files.
        It is a dataset of its own: closing either one leaves the other usable.

        Parameters
        ----------
        size
            The records in a window.
        step
            A window starts every `step` records; by default, every `size`.

        Examples
        --------
        >>> fl.open(np.arange(7)).windows(3, step=2)[:]
        array([[0, 1, 2],
               [2, 3, 4],
               [4, 5, 6]])
        """
        size = whole_number("size", size, 1)
        step = size if step is None else whole_number("step", step, 1)
        return self._view(views.Windows(self._source, size, step), "windows", size, step)

    def batches(
        self,
        batch_size: int,
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        drop_last: bool | None = None,
        pad_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        transform: Callable[[Any, np.random.Generator], object] | None = None,
        prefetch: int = 2,
        by_length: Lengths = None,
        max_tokens: int | None = None,
    ) -> Batches:
        """Batches for training; each `for` loop over them is one epoch.

        Parameters
        ----------
        batch_size
            The records in one rank's batch.
        shuffle
            False, True for a global shuffle, or "blocks" for data that is larger than memory.
        seed
            Fixes the order and the transform's `rng`. Use the same on every rank.
        drop_last
            Whether to drop a last step that isn't full. With several ranks it must be given: True
            to train, False to evaluate every record once.
        pad_last
            Whether to fill the last step with records from the epoch's start, in place of
            `drop_last`. Every batch then has a bool field "valid" that marks the real ones.
        rank, world_size
            Which part of each step to give, and how many parts there are. A single process needs
            neither. Under a launcher of several, such as torchrun, they must be given.
        transform
            `transform(batch, rng)` runs on the prefetch threads, with a reproducible `rng`.
        prefetch
            How many batches are made ahead, which bounds the memory. Small ones are made ahead on
            all of the dataset's `threads`. 0 uses no threads.
        by_length
            A field's name (True for the only one), or an integer for each record. Records of like
            lengths then share a batch, and each step deals the next `world_size` batches.
        max_tokens
            With `by_length`, a batch has as many records as keep their count times the longest
            within this, and at most `batch_size`. A longer record is an error.

        Examples
        --------
        >>> [batch.tolist() for batch in fl.open(np.arange(5)).batches(2)]
        [[0, 1], [2, 3], [4]]
        """
        return Batches(
            self,
            batch_size,
            shuffle=shuffle,
            seed=seed,
            drop_last=drop_last,
            pad_last=pad_last,
            rank=rank,
            world_size=world_size,
            transform=transform,
            prefetch=prefetch,
            by_length=by_length,
            max_tokens=max_tokens,
        )

    def close(self) -> None:
        """Close the files. Arrays that were read stay valid, and further reads are a `ValueError`.

        Examples
        --------
        >>> fl.open(np.arange(3)).close()
        """
        self._closed = True
        for table in self._source.tables():
            table.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _map(dataset: Dataset, function: Callable[..., Any], batched: bool, ragged: Any) -> Dataset:
    source = Mapped(dataset._source, dataset._bare, function, batched, ragged)
    view = dataset._view(source, "map", function, batched, ragged)
    view._bare = None in source.schema
    view._format = None
    return view


def opened_dataset(
    source: Resolved,
    format: Formats,
    compression: str | None,
    settings: Settings,
    *selection: object,
    is_new: bool = False,
) -> Dataset:
    """Open sources that have been looked up. `selection` is fields, convert and bounds.

    `is_new` is false for a pickle, which repeats no warning and is spared the newer refusals.
    """
    fields, convert, bounds = selection
    opened = open_source(source, format, compression, settings, fields, paired=is_new)
    if not opened.fields:
        raise ValueError("the source has no fields, and so no records")
    planned = opened.plan(fields, convert, bounds, settings)
    tables = [table for part in planned.parts for table in part.tables()]
    options = repr((opened.format, compression, settings.damage, settings.fill.given))
    for table in tables:
        table.make_repeatable()
        # The tables of a dataset in a dict of sources have been opened before.
        table.opened_with = table.opened_with or options

    dataset = Dataset.__new__(Dataset)
    first, *others = planned.parts
    if not others and isinstance(first, StoredRows) and first.can_defer_index():
        dataset._source = first
    else:
        dataset._source = planned.joined()
    dataset._call = ("open", (source, format, compression, settings, *selection))
    dataset._settings = settings
    dataset._format = opened.format
    dataset._bare = planned.bare
    dataset._path = tables[0].sources[0].path if tables else None
    if is_new:
        planned.warn_of_losses()
    return dataset


# The names are stored in pickles, so they can never change.
CALLS: Mapping[str, Callable[..., Dataset]] = {
    "open": opened_dataset,
    "windows": Dataset.windows,
    "field": Dataset._field,
    "select": Dataset.select,
    "shuffled": Dataset.shuffled,
    "numbered": Dataset.numbered,
    "pack": Dataset.pack,
    "pack_whole": Dataset._pack_whole,
    "concat": concat_of,
    "mix": mix_of,
    "select_fields": Dataset.select_fields,
    "map": _map,
    "rename": Dataset.rename,
    "convert": Dataset.convert,
}

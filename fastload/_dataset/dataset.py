"""`Dataset`: records by row number, read from where they lie."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import Any, Self, SupportsIndex

import numpy as np

from fastload import _views as views
from fastload._batching.batches import Batches
from fastload._core.damage import DamagePolicy
from fastload._core.fill import Fill
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Rows, RowSource, StoredRows, Targets, take
from fastload._core.schema import Name, spell
from fastload._dataset.arguments import checked_out, with_out
from fastload._dataset.opening import Resolved, open_source
from fastload._dataset.pickling import as_tuples, from_tuples
from fastload._storage.cache.cache import Cache
from fastload._tables.files import classes_of
from fastload._tables.joins import SideBySide
from fastload._values.arrays import is_one_row, one_row, select_rows, whole_number
from fastload._values.types import Formats, Out, Selection, Shuffle
from fastload._views.arguments import checked_seed, chosen_rows, cuts_for, exact_weights

PICKLE_VERSION = 2


class Dataset:
    """Records by row number. `open` makes one.

    `ds[i]` is one record, and `ds[a:b]` and `ds[indices]` are batches like those of `load`. A
    dataset is thread-safe, survives `fork`, pickles as paths, and keeps few files open.

    Examples
    --------
    >>> ds = fl.open({"x": np.arange(4.0), "y": np.array([1, 0, 1, 1])})
    >>> ds[1:3]
    {'x': array([1., 2.]), 'y': array([0, 1])}
    """

    _settings: Settings
    _format: Formats
    # Whether a read gives one column, and not a dict.
    _bare: bool
    # The first file, for messages.
    _path: str | None
    _closed = False
    # Remote records may have no index yet. Anything that reads by row asks for the length first.
    _source: RowSource
    # The call that made it: "open" or a key of `VIEWS`, and the arguments. It pickles as this.
    _call: tuple[str, tuple[Any, ...]]
    # The same records, but never closed. A view's call refers to this.
    _twin: "Dataset | None" = None

    def _require_open(self) -> None:
        if self._closed:
            raise ValueError("the dataset is closed")

    def _read(self, rows: Rows, out: Targets | None = None) -> Any:
        self._require_open()
        context = Context(Budget(self._settings.limit, self._path), used=bool(out))
        columns = take(self._source, rows, context, out)
        return columns.popitem()[1] if self._bare else columns

    def __getstate__(self) -> dict[str, Any]:
        self._require_open()
        name, arguments = self._call
        state: dict[str, Any] = {"version": PICKLE_VERSION, "call": name}
        if name == "open":
            source, format, compression, settings, *rest = arguments
            options = (
                settings.threads,
                settings.damage.skips,
                settings.cache.folder,
                settings.stack,
            )
            arguments = (as_tuples(source), format, compression, options, *rest)
            state["fill"] = settings.fill.given
        return state | {"arguments": arguments}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["version"] != PICKLE_VERSION:
            raise ValueError("this dataset was pickled by a later version of fastload")
        if state["call"] == "open":
            source, format, compression, (threads, skip, folder, stack), *rest = state["arguments"]
            damage = DamagePolicy.SKIP if skip else DamagePolicy.RAISE
            settings = Settings(threads, damage, cache=Cache(folder), stack=stack)
            settings.fill = Fill(state.get("fill"))
            dataset = opened_dataset(from_tuples(source), format, compression, settings, *rest)
        else:
            dataset = VIEWS[state["call"]](*state["arguments"])
        vars(self).update(vars(dataset))

    def _lasting(self) -> "Dataset":
        """What a view keeps of this dataset, so that closing either leaves the other usable."""
        self._require_open()
        if self._twin is None:
            twin = Dataset.__new__(Dataset)
            vars(twin).update(vars(self))
            self._twin = twin
        return self._twin

    def _view(self, source: RowSource, call: str, *arguments: object) -> "Dataset":
        view = Dataset.__new__(Dataset)
        view._source = source
        view._call = (call, (self._lasting(), *arguments))
        view._settings = self._settings
        view._path = self._path
        view._bare = self._bare
        view._format = self._format
        return view

    def _named(self, name: Name) -> RowSource:
        """The records, in which a bare column has this name."""
        self._require_open()
        renames = self._bare and name not in self._source.schema
        return views.Renamed(self._source, name) if renames else self._source

    def _field(self, name: str | None) -> "Dataset":
        """A view of one column."""
        names = list(self._source.schema)
        chosen = names[0] if name is None and len(names) == 1 else name
        if chosen not in names:
            raise ValueError(f"field must be one of {names}, not {name!r}")
        view = self._view(self._source.only([chosen]), "field", name)
        view._bare = True
        return view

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
        """For an image folder, the name of each label. For any other format, None.

        >>> fl.open(np.arange(3)).classes is None
        True
        """
        return classes_of(self._source)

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
        view = self._view(both, "numbered", name)
        view._bare = False
        return view

    def pack(self, size: int, step: int | None = None) -> "Dataset":
        """A view that lays documents of variable length end to end, and cuts rows from them.

        All fields must be ragged, with equal lengths; a bare column becomes the field "tokens". The
        field "positions" (int32) counts from 0 at the start of each row and of each document. This
        call makes one pass over the documents' lengths, and keeps up to 16 bytes for each.

        Parameters
        ----------
        size
            The values in a row. An incomplete last row is left out.
        step
            A row starts every `step` values; by default, every `size`.

        Examples
        --------
        >>> rows = fl.open(fl.Ragged(np.arange(9), [0, 3, 9])).pack(4)[:]
        >>> rows["tokens"].tolist(), rows["positions"].tolist()
        ([[0, 1, 2, 3], [4, 5, 6, 7]], [[0, 1, 2, 0], [0, 1, 2, 3]])
        """
        size = whole_number("size", size, 1)
        step = size if step is None else whole_number("step", step, 1)
        packed = views.Packed(self._named("tokens"), size, step, self._settings)
        view = self._view(packed, "pack", size, step)
        view._bare = False
        return view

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


def concatenation(datasets: Iterable[Dataset]) -> Dataset:
    """`fastload.concat`."""
    return _concat(_joinable(datasets))


def mixture(
    datasets: Iterable[Dataset], weights: object, length: int | None, shuffle: bool, seed: int
) -> Dataset:
    """`fastload.mix`."""
    return _mix(_joinable(datasets), weights, length, shuffle, seed)


def _joinable(datasets: Iterable[Dataset]) -> list[Dataset]:
    """Check a user's list. A pickle's is spared, since earlier releases joined any classes."""
    is_list = isinstance(datasets, Iterable) and not isinstance(datasets, Dataset)
    members = list(datasets) if is_list else []
    if not members or not all(isinstance(each, Dataset) for each in members):
        raise ValueError("datasets must be a list of at least one Dataset, such as `open` returns")
    labelled = [(k, classes) for k, each in enumerate(members) if (classes := each.classes)]
    for (j, ours), (k, theirs) in pairwise(labelled):
        for label, (one, other) in enumerate(zip_longest(ours, theirs)):
            if one != other:
                raise ValueError(
                    f"the datasets' classes differ: label {label} is {one!r} in dataset {j}, but "
                    f"{other!r} in dataset {k}. Open each with the same classes=, which lists "
                    "the classes of them all."
                )
    return members


def _concat(members: list[Dataset], signature: str | None = None) -> Dataset:
    """Nested joins are flattened, but states rely on the `signature` that they had when nested."""
    sources = _under_one_schema(members)
    if any(each._call[0] == "concat" for each in members):
        signature = signature or views.Concat(sources).signature()
        members = [part for each in members for part in _concatenated_parts(each)]
        name = next(iter(sources[0].schema))
        sources = [each._named(name) for each in members]
    return _view_of_several(members, views.Concat(sources, signature), "concat", signature)


def _concatenated_parts(dataset: Dataset) -> list[Dataset]:
    name, arguments = dataset._call
    return arguments[0] if name == "concat" else [dataset]


def _mix(
    members: list[Dataset], weights: object, length: int | None, shuffle: bool, seed: int
) -> Dataset:
    sources = _under_one_schema(members)
    counts = [len(each) for each in members]
    seed = checked_seed(seed)
    shares = exact_weights(weights, counts)
    length = sum(counts) if length is None else whole_number("length", length)
    if length >= 2**63:
        raise ValueError(f"length must be less than 2**63, not {length:,}")
    if shuffle not in (True, False):
        raise ValueError(f"shuffle is True or False, not {shuffle!r}")
    used = [source for source, share in zip(sources, shares, strict=True) if share]
    mix = views.Mix(used, [*filter(None, shares)], length, seed if shuffle else None)
    return _view_of_several(members, mix, "mix", shares, length, bool(shuffle), seed)


def _under_one_schema(members: list[Dataset]) -> list[RowSource]:
    """The records of datasets that are to be joined. Bare columns take the first one's name."""
    first = members[0]
    sources = [each._named(next(iter(first._source.schema))) for each in members]
    for k, (each, source) in enumerate(zip(members, sources, strict=True)):
        if (each._bare, source.schema) != (first._bare, sources[0].schema):
            odd, wanted = (spell(one._named(None).schema) for one in (each, first))
            raise ValueError(
                f"dataset {k} holds {odd}, but dataset 0 holds {wanted}. Datasets that are joined "
                "must agree; open them with fields= and convert= so that they do."
            )
    return sources


def _view_of_several(
    members: list[Dataset], source: RowSource, call: str, *arguments: object
) -> Dataset:
    view = members[0]._view(source, call)
    view._call = (call, ([each._lasting() for each in members], *arguments))
    if any(each._format != view._format for each in members):
        view._format = None
    return view


# The names are stored in pickles, so they can never change.
VIEWS: Mapping[str, Callable[..., Dataset]] = {
    "windows": Dataset.windows,
    "field": Dataset._field,
    "select": Dataset.select,
    "shuffled": Dataset.shuffled,
    "numbered": Dataset.numbered,
    "pack": Dataset.pack,
    "concat": _concat,
    "mix": _mix,
}


def opened_dataset(
    source: Resolved,
    format: Formats,
    compression: str | None,
    settings: Settings,
    *selection: object,
    warn: bool = False,
) -> Dataset:
    """Open sources that have been looked up. `selection` is fields, convert and bounds.

    `warn` is for a new `open`. A pickle repeats no warning, and is spared the newer refusals.
    """
    fields, convert, bounds = selection
    opened = open_source(source, format, compression, settings, fields, paired=warn)
    if not opened.fields:
        raise ValueError("the source has no fields, and so no records")
    planned = opened.plan(fields, convert, bounds, settings)
    tables = [table for part in planned.parts for table in part.tables()]
    for table in tables:
        table.make_repeatable()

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
    if warn:
        planned.warn_of_losses()
    return dataset

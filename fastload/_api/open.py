"""`open`: files as a dataset."""

from collections.abc import Mapping, Sequence
from copy import deepcopy

from fastload._batching.batches import Batches
from fastload._core.fill import Fill
from fastload._core.options import Settings
from fastload._dataset.arguments import settled_fields
from fastload._dataset.dataset import Dataset, opened_dataset
from fastload._dataset.opening import all_sources, resolve
from fastload._storage.cache.cache import Cache
from fastload._values import types
from fastload._values.errors import FormatError, let_go

# The package publishes all three together, so that no dataset exists under a private name.
__all__ = ["Batches", "Dataset", "open"]


def open(
    source: types.Source | types.InMemory | Mapping[str, types.Sources | types.InMemory],
    *,
    format: types.Formats = None,
    fields: types.FieldNames = None,
    convert: types.Conversions = None,
    bounds: types.Intervals = None,
    compression: types.Compression = "auto",
    on_error: types.OnError = "raise",
    mmap: bool | None = None,
    cache_dir: types.Path | None = None,
    threads: int | None = None,
    storage_options: types.StorageOptions = None,
    stack: bool = False,
    classes: Sequence[str] | None = None,
    fill: types.Fills = None,
) -> Dataset:
    """Open files for random access and batches, without loading them.

    Parameters
    ----------
    source
        As for `load`. It may also be what `load` returns, a `Dataset`, or any object with
        `__len__` and `__getitem__` whose items are arrays, numbers, strings or dicts of them.
    format, fields, convert, bounds, compression, on_error, threads, storage_options, stack, classes
        As for `load`.
    fill
        As for `load`.
    mmap
        Whether scattered rows come from a mapping of the file, which saves a system call for each.
        By default, files are mapped as far as they fit in the machine's or cgroup's memory, and not
        on Windows. True maps them whatever their size, and False never does.
    cache_dir
        Where indexes, unpacked copies and remote data go. By default `FASTLOAD_CACHE`, or else the
        user's cache directory.

    Examples
    --------
    >>> fl.save("numbers.npy", np.arange(10) * 10)
    >>> with fl.open("numbers.npy") as ds:
    ...     print(len(ds), ds[3], ds[[9, 0]])
    10 30 [90  0]
    """
    settings = Settings.of(threads, on_error)
    settings.cache = Cache(cache_dir)
    settings.stack = bool(stack)
    settings.fill = Fill(fill)
    resolved = resolve(
        source,
        arrays=True,
        format=format,
        classes=classes,
        storage_options=storage_options,
        stack=settings.stack,
        damage=settings.damage,
    )
    for each in all_sources(resolved):
        if each.inode and mmap is not None:
            each.inode.mmap = bool(mmap)
    # A pickle repeats this call, so it mustn't follow later changes to the caller's dicts.
    fields = settled_fields(fields)
    format, convert, bounds = deepcopy((format, convert, bounds))
    try:
        ds = opened_dataset(
            resolved, format, compression, settings, fields, convert, bounds, is_new=True
        )
    except FormatError as error:
        let_go(error)
        raise
    for each in all_sources(resolved):
        each.keep()
    return ds

"""A dataset as a lazy dask array."""

import uuid
from itertools import accumulate, pairwise
from operator import getitem
from typing import Any

from fastload import Dataset
from fastload._released import _one_field, _read  # noqa: F401 (stored graphs name these)

try:
    import dask.array
    from dask.highlevelgraph import HighLevelGraph
except ModuleNotFoundError as _error:
    raise ModuleNotFoundError(
        'fastload.dask needs dask: pip install "dask[array]"', name=_error.name
    ) from _error

__all__ = ["to_array"]

Chunks = int | str | tuple[int | str | tuple[int, ...] | None, ...] | dict[int, int | str]


def to_array(ds: Dataset, *, field: str | None = None, chunks: Chunks = "auto") -> Any:
    """A dask array of one dense field, whose tasks read their own rows from the files.

    Parameters
    ----------
    ds
        The dataset.
    field
        Which column, if it has several.
    chunks
        The rows in a chunk, "auto", a size such as "64 MiB", or dask's tuple for all axes.

    Examples
    --------
    >>> from fastload.dask import to_array
    >>> int(to_array(fl.open(np.arange(10)), chunks=4).sum().compute())
    45
    """
    ds = ds._field(field)
    dtype, shape = ds.schema
    if dtype is bytes or None in shape:
        raise ValueError(f"field {field!r} varies in length, which a dask array can't")
    by_row: object = chunks
    if isinstance(chunks, tuple):
        by_row = chunks[0]
    elif isinstance(chunks, dict):
        by_row = "auto"
    sizes = dask.array.core.normalize_chunks((by_row, *shape), (len(ds), *shape), dtype=dtype)
    bounds = [0, *accumulate(sizes[0])]

    # The dataset has a key of its own, so that a worker opens it once and not for each task.
    name = f"fastload-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {f"open-{name}": ds}
    for k, (start, stop) in enumerate(pairwise(bounds)):
        graph[name, k, *[0] * len(shape)] = (getitem, f"open-{name}", slice(start, stop))
    array = dask.array.Array(HighLevelGraph.from_collections(name, graph), name, sizes, dtype)
    return array.rechunk(chunks) if isinstance(chunks, tuple | dict) else array

"""A dataset as a lazy dask array."""

import uuid
from typing import Any

import dask.array
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from fastload._engine.reader import Reader
from fastload._training.dataset import Dataset
from fastload._values.arrays import offsets_of

__all__ = ["to_array"]


def to_array(ds: Dataset, *, field: str | None = None, chunks: Any = "auto") -> Any:
    """A dask array of one dense field, whose tasks read their own rows from the files.

    `chunks` is the rows in a chunk, "auto", a size such as "64 MiB", or dask's tuple for all axes.

    >>> from fastload.dask import to_array
    >>> int(to_array(fl.open(np.arange(10)), chunks=4).sum().compute())
    45
    """
    ds = ds._view(_one_field, field)
    dtype, shape = ds.schema
    if dtype is bytes or None in shape:
        raise ValueError(f"field {field!r} varies in length, which a dask array can't")
    by_row = (
        chunks[0] if isinstance(chunks, tuple) else "auto" if isinstance(chunks, dict) else chunks
    )
    sizes = dask.array.core.normalize_chunks((by_row, *shape), (len(ds), *shape), dtype=dtype)
    bounds = offsets_of(np.array(sizes[0])).tolist()

    # The dataset has a key of its own, so that a worker opens it once and not for each task.
    name = f"fastload-{uuid.uuid4().hex}"
    graph: dict[Any, Any] = {f"open-{name}": ds}
    for k in range(len(bounds) - 1):
        graph[name, k, *[0] * len(shape)] = (_read, f"open-{name}", bounds[k], bounds[k + 1])
    array = dask.array.Array(HighLevelGraph.from_collections(name, graph), name, sizes, dtype)
    return array.rechunk(chunks) if isinstance(chunks, tuple | dict) else array


def _one_field(reader: Reader, field: str | None) -> Reader:
    name = reader.names[0] if field is None and len(reader.names) == 1 else field
    if name not in reader.names:
        raise ValueError(f"field must be one of {reader.names}, not {field!r}")
    narrowed = reader.over({name: reader.source()[name]})
    narrowed.bare = True
    return narrowed


def _read(ds: Dataset, start: int, stop: int) -> Any:
    return ds[start:stop]

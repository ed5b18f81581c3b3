"""Turning batches of records into whole columns, for formats that store one after another."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from fastload._core.schema import Name
from fastload._formats.columns import dense, first_of
from fastload._formats.format import Batch
from fastload._values.arrays import DType, Shape, raw_bytes

# A column's dtype, its shape, and its bytes in pieces.
Spilled = tuple[DType, Shape, Iterable[Any]]


@contextmanager
def by_column(batches: Iterable[Batch]) -> Iterator[dict[Name, Spilled]]:
    """Batches wait in a temporary file, so memory stays at one batch."""
    import tempfile

    if isinstance(batches, list) and len(batches) == 1:
        arrays = {name: dense(batches[0], name) for name in batches[0]}
        yield {name: (a.dtype, a.shape, map(raw_bytes, [a])) for name, a in arrays.items()}
        return

    first, batches = first_of(batches)
    kinds = {name: (dense(first, name).dtype, dense(first, name).shape) for name in first}
    pieces: dict[Name, list[tuple[int, int]]] = {name: [] for name in first}
    counts = dict.fromkeys(first, 0)
    with tempfile.TemporaryFile(prefix="fastload-") as file:
        for batch in batches:
            for name, (dtype, _) in kinds.items():
                array = dense(batch, name).astype(dtype, copy=False)
                pieces[name].append((file.tell(), file.write(raw_bytes(array).data)))
                counts[name] += len(array) if array.ndim else 1

        def read(name: Name) -> Iterator[bytes]:
            for offset, size in pieces[name]:
                file.seek(offset)
                yield file.read(size)

        yield {
            name: (
                dtype,
                (counts[name], *shape[1:]) if shape or counts[name] > 1 else (),
                read(name),
            )
            for name, (dtype, shape) in kinds.items()
        }

"""Reading every record of a row source in order, a few at a time, so that memory stays bounded."""

from collections.abc import Iterator

from fastload._batching.epochs import Epoch
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, RowSource, take
from fastload._core.schema import Columns
from fastload._core.stage import ImageContext


def sweep(source: RowSource, step: int, images: ImageContext | None = None) -> Iterator[Columns]:
    """`step` records at a time. With none there is still one batch, for the dtypes and shapes."""
    starts = range(0, max(1, source.index()), step)
    for _, rows, held in Epoch(source, starts, ahead=False).in_order():
        yield take(source, rows, Context(Budget(Settings().limit), held=held, images=images))

"""Reading every record of a row source in order, a few at a time, so that memory stays bounded."""

from collections.abc import Iterator

from fastload._batching.readahead import read_ahead
from fastload._batching.schedules import InOrder
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, RowSource, take
from fastload._core.schedule import Step
from fastload._core.schema import Columns
from fastload._core.stage import StageContext


def read_in_order(
    source: RowSource, step: int, stages: StageContext | None = None
) -> Iterator[Columns]:
    """`step` records at a time. With none there is still one batch, for the dtypes and shapes."""
    length = source.index()
    steps = InOrder(length, step).steps(0, 0) if length else iter([Step(0, range(0), None)])
    for each, prefetched in read_ahead(source, steps, threaded=False):
        yield take(
            source,
            each.rows,
            Context(Budget(Settings().limit), prefetched=prefetched, stages=stages),
        )

"""One pass over the lengths of a source's records, on several threads and in little memory."""

from collections.abc import Callable
from typing import TypeVar

from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, RowSource
from fastload._kernels.executor import Turn, for_each
from fastload._values.arrays import Int64s

# A thread measures this many records, or about this many stored bytes, at a time.
RECORDS_AT_A_TIME = 1 << 15
BYTES_AT_A_TIME = 32 << 20

Result = TypeVar("Result")


def for_each_lengths(
    source: RowSource, settings: Settings, visit: Callable[[range, Int64s, Turn], Result]
) -> list[Result]:
    """Return `visit(rows, lengths, turn)` for each stretch of the rows."""
    rows = range(source.index())
    size = max(1, source.record_size())
    step = min(RECORDS_AT_A_TIME, 1 + BYTES_AT_A_TIME // size)

    def measure(first: int, turn: Turn) -> Result:
        some = rows[first : first + step]
        return visit(some, source.lengths(some, Context(Budget(settings.limit), 1)), turn)

    return for_each(rows[::step], measure, settings.threads_for(size * len(rows)))

"""The second path: reading shards from front to back, with neither an index nor a copy."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from math import prod
from typing import TYPE_CHECKING, Any

from fastload._core.rows import Context, Targets
from fastload._core.schema import Columns
from fastload._core.source import Seekable
from fastload._kernels.builder import Builder
from fastload._kernels.executor import Turn, for_each
from fastload._values.errors import CheckError
from fastload._values.ragged import Ragged, Strings

if TYPE_CHECKING:
    from fastload._tables.table import Table


def load_streams(tables: Sequence["Table"], out: Targets, context: Context) -> Columns:
    """Every record of these tables, which have one schema, end to end."""
    schema, counts = tables[0].schema, [table.count for table in tables]
    expected = None if None in counts else sum(filter(None, counts))
    context.budget.require(tables[0].new_bytes(expected or 0, out))
    builder = Builder(schema, out, context.budget, expected)
    for table in tables:
        table.stream(builder, context)
    for name, array in out.items():
        if len(array) != builder.count:
            raise builder.mismatch(name, f"{builder.count:,}")
    columns = builder.finish(Ragged, Strings) | out
    return {name: columns[name] for name in schema}


def stream(table: "Table", builder: Builder, context: Context) -> None:
    """Add every record of a table to `builder`."""
    # A read from a pipe can block for ever, and only the main thread hears Ctrl-C.
    piped = not all(each.repeatable for each in table.sources)
    threads, sizes = 1 if piped else table.scan_threads(), table.sizes_on_disk()
    ends = list(accumulate(sizes))

    def by_chunk(shards: range, builder: Builder, threads: int) -> None:
        """The threads take turns to read a chunk, and decode at the same time."""
        before = ends[shards[0]] - sizes[shards[0]]

        def chunks() -> Iterator[tuple[Any, float]]:
            for chunk, k, fraction in table.chunks(shards):
                done = ends[k] - sizes[k] * (1 - fraction) - before
                yield chunk, fraction and done / (ends[shards[-1]] - before)

        def put(item: tuple[Any, float], turn: Turn) -> None:
            count = table.put(item[0], builder, item[1], turn)
            if context.progress:
                context.progress(count)

        for_each(chunks(), put, threads)

    def by_shard(k: int, turn: Turn) -> None:
        """Inflating or waiting is the slow step, and it can only be shared out a file at a time."""
        aside = Builder(builder.schema, {}, builder.budget)
        try:
            by_chunk(range(k, k + 1), aside, 1)
        except CheckError as error:
            # The element's index depends on the shards before, so it is only known in turn.
            with turn:
                before = builder.items(error._field) * prod(builder.schema[error._field].shape)
                raise CheckError(before + error.index, error.value, error._message) from None
        builder.absorb(aside, ends[k] / ends[-1], turn)

    slow = sum([table.remote or not isinstance(each, Seekable) for each in table.sources])
    if slow > 1 and threads > 1 and not builder.targets:
        for_each(range(len(sizes)), by_shard, threads)
    else:
        by_chunk(range(len(sizes)), builder, threads)

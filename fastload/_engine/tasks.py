"""Dividing a read of fixed-size records into kernel jobs, and running those on threads."""

from collections.abc import Callable, Iterable, Iterator
from math import ceil, prod
from typing import NamedTuple

from fastload._engine.descriptions import Record
from fastload._engine.parts import Span
from fastload._engine.threads import Turn, for_each
from fastload._io.inputs import Seekable
from fastload._kernels.gather import Job, run
from fastload._kernels.route import Route
from fastload._values.arrays import Array, Int64s

# The bytes that a thread reads between visits to Python: many huge pages, so that threads seldom
# fault on the same one, and yet a fraction of a second even from disk, so that Ctrl-C works.
TASK_SIZE = 32 << 20
# A scan's task holds its files open.
FILES_IN_A_TASK = 8
# Fortran order is read a column at a time. This many rows stay in the cache between columns.
ROWS_ACROSS_COLUMNS = 1 << 14


class Order(NamedTuple):
    """A kernel job that doesn't have its file open yet."""

    source: Seekable
    span: Span
    offset: int  # of record 0
    starts: int | Int64s  # record numbers
    records: int  # from each start
    rows: int | Int64s  # in the result
    share: float  # its records, divided among the spans that each of them needs


class Failure(NamedTuple):
    row: int
    output: int
    element: int
    value: float


def records_in_an_order(record: Record, spans: list[Span], in_a_task: float) -> int:
    if len(spans) < 2 or record.stride >= record.size:
        return ceil(in_a_task)
    # In Fortran order each span is read again for each order, so the records must outweigh it.
    return max(ROWS_ACROSS_COLUMNS, 4 * spans[0].extent // max(1, spans[0].stride))


def tasks_of(orders: Iterator[Order], in_a_task: float) -> Iterator[list[Order]]:
    task: list[Order] = []
    records, files = 0.0, 0
    for order in orders:
        files += not task or order.source is not task[-1].source
        if task and (records + order.share > in_a_task * 1.001 or files > FILES_IN_A_TASK):
            yield task
            task, records, files = [], 0, 1
        task.append(order)
        records += order.share
    if task:
        yield task


def execute(
    tasks: Iterable[list[Order]],
    targets: list[Array],
    used: bool,
    sequential: bool,
    threads: int,
    progress: Callable[[float], object] | None,
) -> Failure | None:
    """Fill `targets`, which are `used` if the caller gave them, and return the first failure."""
    routes: dict[int, Route] = {}
    failures: list[Failure] = []

    def work(orders: list[Order], _: Turn) -> None:
        jobs, sources = [], set()
        for source, span, offset, starts, records, rows, _share in orders:
            route = routes.get(id(span)) or routes.setdefault(id(span), span.route(targets, used))
            # A gather checks its own source. The many jobs of a scan share one check.
            origin = source.origin() if sequential else source
            jobs.append(Job(route, origin, starts, records, rows, offset, span.stride))
            if sequential:
                sources.add(source)
        held = run(jobs)
        for source in sources:
            source.check()
        if progress:
            progress(sum(order.share for order in orders))
        for order, job in () if held else zip(orders, jobs, strict=True):
            for leg, element, value in job.failures():
                part, output, _path = order.span.pieces[leg]
                failures.append(Failure(element // prod(part.whole), output, element, value))

    for_each(tasks, work, threads)
    return min(failures) if failures else None

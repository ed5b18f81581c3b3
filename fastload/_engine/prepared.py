"""A gather that is planned once, for the many small reads of an epoch.

It runs the same kernel jobs as `StridedTable.read`. That plans each read afresh, which takes longer
than moving a batch does, and releases the GIL a dozen times, which costs a thread its turn.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastload._engine.descriptions import Name
from fastload._engine.parts import Span
from fastload._engine.strided import StridedTable
from fastload._engine.table import Table
from fastload._kernels.gather import Job, run
from fastload._values.arrays import Int64s
from fastload._values.recycler import Recycler


class Prepared:
    def __init__(self, tables: list[StridedTable]) -> None:
        self.row_size = sum(output.least_size for table in tables for output in table.outputs)
        # Tables whose shards start at the same rows, as columns in memory do, share one split.
        alike: dict[tuple[int, ...], list[tuple[StridedTable, Span]]] = {}
        for table in tables:
            span = table.spans(table.shards[0].record)[0]
            alike.setdefault(tuple(table.starts), []).append((table, span))
        self.plans = list(alike.values())

    @classmethod
    def of(cls, tables: Sequence[Table]) -> "Prepared | None":
        """None unless the tables are of fixed-size records, laid out alike in every file."""
        strided = [table for table in tables if isinstance(table, StridedTable)]
        if len(strided) < len(tables):
            return None
        for table in strided:
            record = table.shards[0].record
            if len(table.spans(record)) != 1 or any(s.record != record for s in table.shards):
                return None
        return cls(strided)

    def read(self, rows: Int64s, recycler: Recycler | None) -> dict[Name, Any] | None:
        """The rows' columns. None leaves the read, or the report of a bad value, to the tables."""
        allocate = recycler.allocate if recycler else np.ndarray
        columns, jobs = {}, []
        for plans in self.plans:
            local, places, groups = plans[0][0].split(rows)
            shares = [(k, local[start:stop], places[start:stop]) for k, start, stop in groups]
            for table, span in plans:
                targets = []
                for output in table.outputs:
                    targets.append(allocate((len(rows), *output.column.shape), output.dtype))
                    columns[output.name] = targets[-1]
                route = span.route(targets)
                for k, starts, some in shares:
                    source, offset = table.seekable(k), table.shards[k].offset
                    jobs.append(Job(route, source, starts, 1, some, offset, span.stride))
        return columns if run(jobs) else None

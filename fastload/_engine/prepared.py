"""A gather that is planned once, for the many small reads of an epoch.

It runs the same kernel jobs as `StridedTable.read`. That plans each read afresh, which takes longer
than moving a batch does, and releases the GIL a dozen times, which costs a thread its turn.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastload._engine.descriptions import Name
from fastload._engine.strided import StridedTable
from fastload._engine.table import Table
from fastload._kernels.gather import Job, run
from fastload._values.arrays import Int64s
from fastload._values.recycler import Recycler


class Prepared:
    def __init__(self, tables: list[StridedTable]) -> None:
        self.row_size = sum(output.least_size for table in tables for output in table.outputs)
        self.plans = [(table, table.spans(table.shards[0].record)[0]) for table in tables]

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
        for table, span in self.plans:
            targets = [allocate((len(rows), *o.column.shape), o.dtype) for o in table.outputs]
            route, (local, places, groups) = span.route(targets), table.split(rows)
            for k, start, stop in groups:
                source, offset, some = table.seekable(k), table.shards[k].offset, slice(start, stop)
                jobs.append(Job(route, source, local[some], 1, places[some], offset, span.stride))
            for output, target in zip(table.outputs, targets, strict=True):
                columns[output.name] = target
        return columns if run(jobs) else None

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
from fastload._engine.tasks import FILES_IN_A_TASK
from fastload._kernels.gather import MOST_ROWS, jobs_for, run
from fastload._values.arrays import Int64s
from fastload._values.recycler import Recycler


class Prepared:
    def __init__(self, tables: list[StridedTable]) -> None:
        self.row_size = sum(output.least_size for table in tables for output in table.outputs)
        self.plans = []
        for table in tables:
            stride = table.shards[0].record.stride
            # Where each shard would have row 0 of the table.
            offsets = [
                s.offset - row * stride for s, row in zip(table.shards, table.starts, strict=False)
            ]
            span = table.spans(table.shards[0].record)[0]
            self.plans.append((table, span, offsets))

    @classmethod
    def of(cls, tables: Sequence[Table]) -> "Prepared | None":
        """None unless the tables are a few files of fixed-size records, all laid out alike."""
        strided = [table for table in tables if isinstance(table, StridedTable)]
        if len(strided) < len(tables) or sum(len(t.shards) for t in strided) > FILES_IN_A_TASK:
            return None
        for table in strided:
            record = table.shards[0].record
            if len(table.spans(record)) != 1 or any(s.record != record for s in table.shards):
                return None
        return cls(strided)

    def read(self, rows: Int64s, recycler: Recycler | None) -> dict[Name, Any] | None:
        """The rows' columns. None leaves the read, or the report of a bad value, to the tables."""
        if len(rows) > MOST_ROWS:
            return None
        allocate = recycler.allocate if recycler else np.ndarray
        columns, jobs = {}, []
        for table, span, offsets in self.plans:
            targets = [allocate((len(rows), *o.column.shape), o.dtype) for o in table.outputs]
            jobs += jobs_for(rows, span.route(targets), table.starts, offsets, table.seekable)
            for output, target in zip(table.outputs, targets, strict=True):
                columns[output.name] = target
        held = run(jobs)
        for job in jobs:
            if not job.unchanged:
                job.source.check()
        return columns if held else None

"""`pad_last`: filling up an epoch's last step, and marking the records that are real.

In a dataset of n records, row n + i stands for a copy of record i that only fills a batch.
"""

from collections.abc import Iterator

import numpy as np

from fastload._batching.readable import Readable
from fastload._core.rows import Context, Places, Rows, RowSource, Targets, listed
from fastload._core.schema import Column, Columns

VALID = "valid"


class Marked(RowSource):
    """The records of `parent` and then their copies, with a field that tells which are which."""

    def __init__(self, parent: RowSource, bare: bool) -> None:
        self.parents = (parent,)
        self.names = {name: "data" if bare else name for name in parent.schema}
        self.schema = {self.names[name]: column for name, column in parent.schema.items()}
        if VALID in self.schema:
            raise ValueError(f'pad_last adds a field "{VALID}", but the dataset already has one')
        self.schema[VALID] = Column(np.dtype(bool))

    def index(self) -> int:
        return 2 * self.parents[0].index()

    def _originals(self, rows: Rows) -> Rows:
        length = self.parents[0].index()
        # Only a batch that is full has a range, which is quicker to read than an array.
        return rows if isinstance(rows, range) else listed(rows, 0)[0] % length

    def asks(self, rows: Rows) -> Iterator[tuple[RowSource, Rows]]:
        yield self.parents[0], self._originals(rows)

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        parent, (numbers, places) = self.parents[0], listed(rows, places)
        where = slice(places, places + len(rows)) if isinstance(places, int) else places
        targets[VALID][where] = numbers < parent.index()
        theirs = {old: targets[new] for old, new in self.names.items() if new in targets}
        ragged = parent.read(self._originals(rows), theirs, places, context)
        return {self.names[name]: column for name, column in ragged.items()}


def marked(dataset: Readable) -> Readable:
    """What reads the rows of padded steps."""
    reader = Readable()
    vars(reader).update(vars(dataset), _source=Marked(dataset._source, dataset._bare), _bare=False)
    return reader

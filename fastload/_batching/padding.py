"""`pad_last`: marking the records that are real, and filling the places of those that were lost."""

import numpy as np

from fastload._core.schema import Columns
from fastload._values.arrays import Int64s

VALID = "valid"


def with_valid(columns: Columns, size: int, real: int, lost: Int64s) -> Columns:
    """A batch of `size` records, the first `real` of them no filler, with a field that says so."""
    valid = np.arange(size) < real
    if len(lost):
        valid[lost] = False
        _fill(columns, size, lost)
    return columns | {VALID: valid}


def _fill(columns: Columns, size: int, lost: Int64s) -> None:
    """Put a sound record in each lost one's place, or zeros if the batch has none."""
    rows = np.arange(size)
    sound = np.delete(rows, lost)
    if len(sound):
        rows[lost] = sound[0]
    for name, column in columns.items():
        if not isinstance(column, np.ndarray):
            columns[name] = column[rows]
        elif len(sound):
            column[lost] = column[sound[0]]
        else:
            column[...] = 0

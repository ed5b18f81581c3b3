"""`convert=str`: strings become `Text`, once their bytes have been checked."""

from collections.abc import Mapping
from typing import Any

from fastload._core.options import Settings
from fastload._core.rows import RowSource
from fastload._core.schema import Columns, Name, label
from fastload._core.stage import BadRecordError, Stage, Task
from fastload._values.ragged import Ragged, Text, invalid_rows


class TextStage(Stage):
    keeps_lengths = True

    def __init__(
        self, source: RowSource, name: Name, converts: Mapping[Name, Any], settings: Settings
    ) -> None:
        column = source.schema[name]
        if not column.is_bytes:
            raise ValueError(f"{label(name)} is {column}, but convert=str works on strings")
        self.inputs = (name,)
        self.outputs = {name: column._replace(is_text=True)}

    def apply(self, task: Task) -> Columns:
        (name,) = self.inputs
        for row in invalid_rows(task.records[name]):
            task.failures[row] = BadRecordError("the bytes are not valid UTF-8")
        return {name: _as_text(task.records[name])}


def _as_text(column: Ragged) -> Ragged:
    if isinstance(column.values, Ragged):
        return Ragged._trusted(_as_text(column.values), column.offsets)
    return Text._trusted(column.values, column.offsets)

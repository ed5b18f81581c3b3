"""`UserRows`: what `map` and users' own sources share, which is making columns of their values."""

from collections.abc import Collection, Iterable, Iterator
from copy import copy
from typing import Any, NoReturn, Self

import numpy as np

from fastload._core.records import (
    MOST_LOOKED_AT,
    MisfitError,
    Values,
    column_of,
    from_records,
    inferred_schema,
    require_fields,
    values_of,
)
from fastload._core.rows import (
    Context,
    Places,
    Rows,
    RowSource,
    Targets,
    agreed_lengths,
    each_place,
    listed,
)
from fastload._core.schema import Columns, Name, Schema
from fastload._values.arrays import Int64s
from fastload._values.errors import printable
from fastload._values.ragged import concatenated, unnest

# Python values take far more memory than columns, so no more records than this are kept as those.
RECORDS_AT_A_TIME = 1024
BYTES_AT_A_TIME = 32 << 20
UNMEASURED = -1


class UserRows(RowSource):
    """Records that a user's code makes. It may draw from a global generator, or raise anything."""

    # All the fields that the code gives. `schema` has those that are wanted.
    given: Schema
    # What messages call the code.
    giver: str

    def __init__(self) -> None:
        # The lengths of each ragged field, as they were first measured.
        self.measured: dict[Name, Int64s] = {}

    def with_parents(self, parents: Iterable[RowSource]) -> Self:
        view = super().with_parents(parents)
        view.measured = {}
        return view

    def only(self, names: Collection[Name]) -> RowSource:
        view = copy(self)
        view.schema = {name: column for name, column in self.schema.items() if name in names}
        view.least_size = None
        return view

    def columns_for(
        self, rows: Int64s, places: Int64s, targets: Targets, context: Context
    ) -> Columns:
        """Some rows of a read, with a column for each wanted field."""
        raise NotImplementedError

    def most_rows(self, context: Context) -> int:
        return min(RECORDS_AT_A_TIME, 1 + BYTES_AT_A_TIME // max(1, self.record_size()))

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        rows, places = each_place(rows, places)
        ragged: dict[Name, list[Any]] = {k: [] for k, column in self.schema.items() if column.depth}
        most = self.most_rows(context)
        for at in range(0, len(rows), most):
            some, there = rows[at : at + most], places[at : at + most]
            columns = self.columns_for(some, there, targets, context)
            if context.measures:
                self._note_lengths(self._measured(), columns, some)
            elif context.fits_budget:
                known = {k: self.measured[k] for k in columns if k in self.measured}
                self._note_lengths(known, columns, some)
            for name, column in columns.items():
                if name in ragged:
                    context.budget.spend(unnest(column)[1].nbytes)
                    ragged[name].append(column)
                else:
                    targets[name][there] = column
        return {name: self._joined(name, parts) for name, parts in ragged.items()}

    def _joined(self, name: Name, parts: list[Any]) -> Any:
        if not parts:
            return column_of([], name, self.schema[name])
        return parts[0] if len(parts) == 1 else concatenated(parts)

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        rows = listed(rows, 0)[0]
        measured = self._measured()
        is_unknown = np.any([each[rows] == UNMEASURED for each in measured.values()], axis=0)
        unknown = np.unique(rows[is_unknown])
        for at in range(0, len(unknown), RECORDS_AT_A_TIME):
            self._whole(unknown[at : at + RECORDS_AT_A_TIME], context)
        return agreed_lengths(self, rows, {name: each[rows] for name, each in measured.items()})

    def _measured(self) -> dict[Name, Int64s]:
        names = [name for name, column in self.schema.items() if column.depth]
        for name in names - self.measured.keys():
            self.measured.setdefault(name, np.full(self.index(), UNMEASURED, np.int64))
        return {name: self.measured[name] for name in names}

    def _note_lengths(self, known: dict[Name, Int64s], columns: Columns, rows: Int64s) -> None:
        """A document that has grown since it was measured would be cut, or overfill its batch."""
        for name, measured in known.items():
            before, now = measured[rows], columns[name].lengths
            if (differs := (before != now) & (before != UNMEASURED)).any():
                at = int(differs.argmax())
                problem = (
                    f"it has {now[at]:,} values, but had {before[at]:,} when it was measured. For "
                    "pack and max_tokens, its length must be the same each time. Or save it first."
                )
                raise self.misfit(MisfitError(problem), int(rows[at]))
            measured[rows] = now

    def from_records(self, records: list[Values], rows: Int64s) -> Columns:
        for record, row in zip(records, rows.tolist(), strict=True):
            try:
                require_fields(record, self.given)
            except MisfitError as error:
                raise self.misfit(error, row) from None
        try:
            return from_records(records, self.schema)
        except MisfitError as error:
            raise self.misfit(error, int(rows[error.index or 0])) from None

    def values_of(self, result: Any, row: int) -> Values:
        try:
            return values_of(result)
        except MisfitError as error:
            raise self.misfit(error, row) from None

    def infer(self, records: Iterator[Values], ragged: Collection[Name]) -> None:
        """Set the schema by these records, which are the rows from 0 on."""
        row = 0

        def numbered() -> Iterator[Values]:
            nonlocal row
            for row, record in zip(range(MOST_LOOKED_AT), records, strict=False):  # noqa: B007
                yield record

        try:
            self.schema = self.given = inferred_schema(numbered(), ragged)
        except MisfitError as error:
            raise self.misfit(error, row) from None

    def where(self, row: int) -> str:
        location = self.location(row)
        if not (location and location.source.path):
            return f"row {row}"
        key = f", key {key!r}" if (key := self.key_of(row)) else ""
        return printable(f"row {row} ({location.source.path}: record {location.record}{key})")

    def misfit(self, error: MisfitError, row: int) -> ValueError:
        return ValueError(printable(f"what {self.giver} gave for {self.where(row)}: {error}"))

    def blame(self, error: Exception, where: str) -> NoReturn:
        """Raise the code's own exception, with a note of where it arose."""
        note = f"It was raised by {self.giver}, for {where}."
        if isinstance(error, StopIteration):
            # It would end the caller's loop, as if there were no more records.
            raise RuntimeError(f"{self.giver} raised StopIteration for {where}") from error
        error.add_note(note)
        raise error


def runs_user_code(source: RowSource) -> bool:
    return any(isinstance(each, UserRows) for each in source.lineage())

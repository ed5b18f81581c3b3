"""`Mapped`: the records that a user's function makes of another source's.

It is a row source and no `Stage`, since it replaces every field, and since a function that may
draw from a global generator has to see a read's records in order, on one thread.
"""

import inspect
import sys
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastload._core.options import Budget, Settings
from fastload._core.records import MisfitError, Values, column_of, require_count, require_fields
from fastload._core.rows import (
    Context,
    Cursors,
    Rows,
    RowSource,
    Targets,
    take,
)
from fastload._core.schema import Columns, Name, type_of
from fastload._core.stage import RandomKeys, StageContext
from fastload._kernels.executor import checkpoint
from fastload._tables.user import RECORDS_AT_A_TIME, UserRows
from fastload._values.arrays import Int64s, offsets_of
from fastload._values.ragged import Ragged

# The first word of each generator's key, which keeps it apart from a transform's. It can't change.
MAP = int.from_bytes(b"map")


class Mapped(UserRows):
    def __init__(
        self,
        parent: RowSource,
        is_bare: bool,
        function: Callable[..., Any],
        batched: bool,
        ragged: Collection[Name] | bool,
    ) -> None:
        """If `is_bare`, the function gets the parent's one column, and no dict."""
        super().__init__()
        self.parents = (parent,)
        self.count = parent.index()
        self.is_bare = is_bare
        self.function = function
        self.batched = batched
        self.giver = f"the function {getattr(function, '__name__', type(function).__name__)}"
        self.takes_rng = _takes_rng(function)
        # Functions that follow one another mustn't make the same draws.
        self.level = sum(isinstance(each, Mapped) for each in parent.lineage())
        names = [None] if ragged is True else ragged or ()
        self.infer(self._first_records(), names)
        if unknown := [name for name in names if name not in self.schema]:
            raise ValueError(_unknown_ragged(unknown[0], list(self.schema)))

    def _first_records(self) -> Iterator[Values]:
        """As few as are asked for. A batch has two, since many functions squeeze one of one."""
        cursors, first, step = Cursors(), 0, 2 if self.batched else 1
        while first < self.index():
            rows = np.arange(first, min(first + step, self.index()), dtype=np.int64)
            stages = StageContext(0, 0, rows, may_shrink=True)
            context = Context(Budget(Settings().limit), cursors=cursors, stages=stages)
            columns, kept = self._inputs(rows, context)
            keys = RandomKeys(0, 0, rows[kept])
            if not self.batched:
                yield from self._records(columns, rows[kept], keys)
            elif len(kept):
                batch = self._batch(columns, rows[kept], keys)
                known = {k: type_of(each) for k, each in batch.items() if isinstance(each, Ragged)}
                for values in zip(*batch.values(), strict=True):
                    yield dict(zip(batch, values, strict=True)) | known
            first += step
            step = min(2 * step, RECORDS_AT_A_TIME)

    def edges(self) -> Int64s:
        return self.parents[0].edges()

    def most_rows(self, context: Context) -> int:
        if context.stages and context.stages.may_shrink:
            return sys.maxsize  # A batch stays whole.
        return super().most_rows(context)

    def provenance(self) -> object:
        return super().provenance(), self.function, list(self.schema)

    def columns_for(
        self, rows: Int64s, places: Int64s, targets: Targets, context: Context
    ) -> Columns:
        shared = context.stages = context.stages or StageContext()
        if self.takes_rng:
            shared.draw_seed()
        place_count = next((len(targets[k]) for k in self.schema if k in targets), 0)
        positions, numbers = shared.identify(places, place_count)
        with shared.within(positions, numbers) as inner:
            # The function's input is no part of the result, so it doesn't count towards its limit.
            budget = Budget(Settings().limit, context.budget.path)
            columns, kept = self._inputs(rows, replace(context, budget=budget, stages=inner))
        keys = RandomKeys(shared.seed or 0, shared.epoch, numbers[kept])
        made = self._columns(columns, rows[kept], keys)
        if len(kept) == len(rows):
            return made
        return {name: _spread(column, kept, len(rows)) for name, column in made.items()}

    def _inputs(self, rows: Int64s, context: Context) -> tuple[Columns, Int64s]:
        """The parent's records, without those that it has lost, and where each is in `rows`."""
        assert context.stages
        is_run = rows[-1] - rows[0] + 1 == len(rows) and (np.diff(rows) == 1).all()
        wanted: Rows = range(rows[0], rows[-1] + 1) if is_run and not context.prefetched else rows
        # The function may keep what it gets, so that memory mustn't be used again.
        own = replace(context, used=False, recycler=None, measures=False, fits_budget=False)
        columns = take(self.parents[0], wanted, own)
        kept = np.arange(len(rows), dtype=np.int64)
        if context.stages.lost:
            kept = np.delete(kept, context.stages.lost_positions())
            columns = {name: column[kept] for name, column in columns.items()}
        return columns, kept

    def _columns(self, columns: Columns, rows: Int64s, keys: RandomKeys) -> Columns:
        if not (self.batched and len(rows)):
            return self.from_records(list(self._records(columns, rows, keys)), rows)
        batch = self._batch(columns, rows, keys)
        try:
            require_fields(batch, self.given)
            return {k: column_of(batch[k], k, column) for k, column in self.schema.items()}
        except MisfitError as error:
            raise self.misfit(error, int(rows[error.index or 0])) from None

    def _records(self, columns: Columns, rows: Int64s, keys: RandomKeys) -> Iterator[Values]:
        records = zip(*columns.values(), strict=True)
        for row, number, values in zip(rows.tolist(), keys.numbers, records, strict=True):
            checkpoint()
            try:
                result = self._call(dict(zip(columns, values, strict=True)), keys, number)
            except Exception as error:
                self.blame(error, self.where(row))
            yield self.values_of(result, row)

    def _batch(self, columns: Columns, rows: Int64s, keys: RandomKeys) -> Values:
        try:
            result = self._call(dict(columns), keys, keys.numbers[0])
        except Exception as error:
            self.blame(error, self._culprit(columns, rows, keys, type(error)))
        batch = self.values_of(result, int(rows[0]))
        try:
            for values in batch.values():
                require_count(values, len(rows))
        except MisfitError as error:
            raise self.misfit(error, int(rows[0])) from None
        return batch

    def _culprit(self, columns: Columns, rows: Int64s, keys: RandomKeys, kind: type) -> str:
        """Halve a batch that failed, down to a row that fails alone."""

        def fails(part: range) -> bool:
            some = {name: column[part.start : part.stop] for name, column in columns.items()}
            try:
                self._call(some, keys, keys.numbers[part.start])
            except Exception as error:
                return type(error) is kind
            return False

        suspects = range(len(rows))
        while len(suspects) > 1:
            middle = len(suspects) // 2
            half = next(filter(fails, (suspects[:middle], suspects[middle:])), None)
            if half is None:
                return f"a batch of {len(rows):,} that starts with {self.where(int(rows[0]))}"
            suspects = half
        return self.where(int(rows[suspects.start]))

    def _call(self, columns: Columns, keys: RandomKeys, number: int) -> Any:
        argument = columns.popitem()[1] if self.is_bare else columns
        if not self.takes_rng:
            return self.function(argument)
        # Words of a fixed width, since numpy would let a large seed run into the epoch.
        key = np.array([MAP, self.level, keys.seed, keys.epoch, int(number)], "<u8").view("<u4")
        return self.function(argument, np.random.default_rng(key))


def _takes_rng(function: Callable[..., Any]) -> bool:
    """Whether its second parameter has no default, or is named rng."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-in functions have no signature.
        return False
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return any(each.default is each.empty or each.name == "rng" for each in positional[1:2])


def _unknown_ragged(name: Name, fields: list[Name]) -> str:
    if name is None:
        return f"ragged=True is for a function that returns no dict. Name some of {fields}."
    if fields == [None]:
        return f"ragged names {name!r}, but the function returns no dict. Pass ragged=True."
    return f"ragged names {name!r}, but the function returns the fields {fields}"


def _spread(column: Any, kept: Int64s, count: int) -> Any:
    """A column of `count` rows, of which those that aren't `kept` are zero or empty."""
    if isinstance(column, Ragged):
        return column._trusted(column.values, offsets_of(_spread(column.lengths, kept, count)))
    spread = np.zeros((count, *column.shape[1:]), column.dtype)
    spread[kept] = column
    return spread

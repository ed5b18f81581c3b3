"""Checking a description of fixed-size records against the bytes that are really there."""

from collections.abc import Iterator
from dataclasses import replace
from math import prod

import numpy as np

from fastload._core.damage import Losses
from fastload._core.options import Budget, Settings
from fastload._core.source import Location
from fastload._storage.tape import Tape
from fastload._tables.shards import FixedShard
from fastload._values.arrays import Int64s
from fastload._values.errors import FormatError, TruncationError

SKIP_ADVICE = 'on_error="skip" reads the whole records.'


def location_of(shard: FixedShard, row: int) -> Location:
    return Location(shard.source, shard.first + row, shard.offset + row * shard.record.stride)


def wrong_guard(shard: FixedShard, row: int, found: object) -> FormatError:
    guard = shard.record.guard
    assert guard
    problem = f"its {guard.field.name} is {found}, but the first record's is {guard.value}."
    return location_of(shard, row).error(f"{problem} {guard.advice}")


def fits(shard: FixedShard, size: int) -> bool:
    """Whether a source of `size` bytes holds exactly the shard's records."""
    present = size - shard.offset
    if shard.count is None:
        return present >= 0 and present % shard.record.size == 0
    return present == shard.count * shard.record.size


def measure(shard: FixedShard, size: int, losses: Losses, verifying: bool = False) -> int:
    """The whole records in a source of `size` bytes. What doesn't fit goes to `losses`."""
    each, present = shard.record.size, max(0, size - shard.offset)
    expected = None if shard.count is None else shard.count * each
    if shard.count is not None and expected is not None and present >= expected:
        if present > expected and (verifying or not shard.allows_surplus):
            problem = (
                f"the header promises {expected:,} bytes of data, but {present:,} are there: "
                f"{present - expected:,} surplus bytes."
            )
            advice = _advice(shard, present, "Is the header wrong, or were files joined?")
            error = shard.source.error(f"{problem} {advice}", offset=shard.offset + expected)
            # The header may be what is damaged, and then no record can be trusted.
            if not verifying:
                raise error
            losses.report(error, present - expected, 0)
        elif present > expected and shard.sequel and shard.source.repeatable:
            _refuse_sequel(shard, Tape(shard.source, shard.offset + expected))
        return shard.count

    whole, spare = divmod(present, each)
    if expected is not None:
        problem = f"expected {expected:,} bytes of data, but only {present:,} are there."
    elif spare:
        problem = (
            f"{whole:,} whole records of {each:,} bytes are followed by {spare:,} spare bytes."
        )
    else:
        return whole
    cause = f"probably truncated; {SKIP_ADVICE}" if whole else "truncated, or in another format."
    advice = _advice(shard, present, f"The file is {cause}")
    if shard.record.stride != each:
        # In Fortran order every record has lost its end.
        raise shard.source.error(f"{problem} The file is probably truncated.", offset=size)
    lost = 1 if shard.count is None else shard.count - whole
    losses.report(location_of(shard, whole).error(f"{problem} {advice}"), spare, lost)
    return whole


def _refuse_sequel(shard: FixedShard, rest: Tape) -> None:
    if rest.fill(len(shard.sequel)) and rest.data[: len(shard.sequel)] == shard.sequel:
        raise shard.source.error(
            "another array starts here, as when np.save is called twice on one open file. Call "
            "np.load on one open file until it ends, and save each array in a file of its own.",
            offset=rest.offset,
        )


def _advice(shard: FixedShard, present: int, otherwise: str) -> str:
    return (shard.advice and shard.advice(present)) or otherwise


def cut(
    shard: FixedShard, losses: Losses, verifying: bool
) -> Iterator[tuple[int, memoryview, float]]:
    """Stream whole records: the first's number, their bytes, and how far the source is read."""
    tape, each, row = Tape(shard.source, shard.offset), shard.record.size, 0
    while each and row != shard.count and tape.fill(each):
        count = len(tape.data) // each
        count = count if shard.count is None else min(count, shard.count - row)
        # Nothing is handed out of a stream that is already known to be damaged.
        if tape.error and not isinstance(tape.error, TruncationError):
            raise tape.error
        yield row, tape.take(count * each), tape.fraction()
        row += count
    if shard.sequel and row == shard.count and not verifying:
        _refuse_sequel(shard, tape)
    spare = tape.finish()
    if tape.error:
        error = location_of(shard, row).error(tape.error._problem)
        if not isinstance(tape.error, TruncationError):
            raise tape.error
        losses.report(error, spare, int(spare > 0) if shard.count is None else shard.count - row)
    else:
        measure(shard, tape.offset, losses, verifying)


def survey(shard: FixedShard, losses: Losses, settings: Settings) -> list[tuple[int, int]]:
    """Read through a shard, and return the runs of good rows as (start, stop)."""
    guard, count = shard.record.guard, 0
    runs: list[tuple[int, int]] = []
    bad, start = 0, 0
    budget = Budget(settings.limit, shard.source.path)
    kept = settings.share * sum(f.dtype.itemsize * prod(f.shape) for f in shard.record.fields)
    for first, data, fraction in cut(shard, losses, settings.damage.verifies):
        if settings.damage.verifies and settings.progress:
            settings.progress(fraction)
        count = first + len(data) // shard.record.size
        if guard:
            where = (guard.field.offset, (shard.record.stride,))
            values = np.ndarray(count - first, guard.field.dtype, data, *where)
            wrong: Int64s = np.flatnonzero(values != guard.value)
            for row in wrong.tolist():
                losses.report(wrong_guard(shard, first + row, values[row]), shard.record.size)
                if start < first + row or not runs:
                    runs.append((start, first + row))
                bad, start = bad + 1, first + row + 1
        budget.require(int((count - bad) * kept))
    runs.append((start, count if shard.record.size else shard.count or 0))
    # After a record whose length really differs, the rest are out of step, and one that seems
    # right does so by chance. Scattered damage looks different: most later records are right.
    good = count - runs[0][1] - bad
    if good < bad - 1:
        losses.records += good
        losses.size += good * shard.record.size
        return runs[:1]
    return [run for run in runs if run[0] < run[1]] or runs[:1]


def part_of(shard: FixedShard, start: int, stop: int) -> FixedShard:
    """A shard of some of another's rows. Its source holds more, and is no longer measured."""
    offset = shard.offset + start * shard.record.stride
    return replace(shard, offset=offset, count=stop - start, first=shard.first + start)

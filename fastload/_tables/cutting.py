"""Cutting a stream of variable-length records into chunks of whole ones."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from fastload._core.damage import Losses
from fastload._core.source import Location
from fastload._storage.tape import CHUNK, Tape
from fastload._tables.shards import FramedShard, Frames, Framing, Problems
from fastload._tables.sparse import sparse_tape
from fastload._values.arrays import Int64s, offsets_of
from fastload._values.errors import FormatError, LimitError, TruncationError

SKIP_ADVICE = 'on_error="skip" reads the rest.'


def cut(
    shard: FramedShard,
    losses: Losses,
    most: int,
    limit: int,
    chunk: int = CHUNK,
    sparse: bool = False,
) -> Iterator[tuple[Frames, float]]:
    """Yield up to `most` records at a time, with how far the source has been read.

    With `sparse` the records are only to be checked, so the bulk of their bytes may be left unread.
    """
    tape = (sparse and sparse_tape(shard)) or Tape(shard.source, shard.offset, chunk)
    framing = shard.framing
    record = 0
    # The bytes that the next record needs, as `Framing.find` gives them.
    needed = 1
    while record != shard.count and tape.fill(1):
        location = Location(shard.source, record, tape.offset)
        if needed < 0 and shard.ending:
            shard.ending.finish(tape, location, losses)
            needed = 1
        elif needed and _has_room(tape, needed, limit, location):
            _distrust(shard, tape)
            room = most if shard.count is None else min(most, shard.count - record)
            bounds = np.empty(min(room, len(tape.data)) + 1, np.int64)
            count, needed = framing.find(tape.data, bounds[1:])
            if count:
                bounds[0] = 0
                starts, ends = bounds[:count], bounds[1 : count + 1]
                data = tape.take(int(ends[-1]))
                locate = partial(_place, location, starts)
                yield Frames(data, starts, ends, np.arange(count), locate), tape.fraction()
                record += count
        elif needed and shard.ends_open and not tape.error:
            starts, ends = np.array([[0], [len(tape.data)]], np.int64)
            locate = partial(_place, location, starts)
            yield Frames(tape.take(len(tape.data)), starts, ends, np.arange(1), locate), 1
            record += 1
        else:
            error = _bad_record(framing, tape, needed, location)
            if shard.with_lines and not losses.policy.skips:
                [error] = shard.with_lines(shard.source, [error])
            losses.policy.admit(error)
            framing.recover(tape)
            losses.report(error, tape.offset - location.offset)
            record += 1
            needed = 1
            if tape.error and not tape.fill(1):
                return _distrust(shard, tape)
    if shard.ending and record == shard.count and tape.fill(1):
        shard.ending.finish(tape, Location(shard.source, record, tape.offset), losses)
    _check_end(shard, tape, record, losses)
    shard.source.forget()


def _has_room(tape: Tape, needed: int, limit: int, location: Location) -> bool:
    """Read a record's bytes. Its length is checked against the file before it gets any memory."""
    size = tape.source.size
    if size is not None and needed > size - tape.offset:
        return False
    if needed > limit:
        problem = f"it claims {needed:,} bytes, but the limit is {limit:,} (max_bytes)."
        raise location.error(problem, LimitError)
    return tape.fill(needed)


def _bad_record(framing: Framing, tape: Tape, needed: int, location: Location) -> FormatError:
    """The error for a record that is cut short or, if it needs no more bytes, is damaged."""
    if tape.error and (needed or not isinstance(tape.error, TruncationError)):
        return location.error(tape.error._problem)
    if not needed:
        return location.error(*framing.explain(tape.data))
    size = tape.source.size
    present = len(tape.data) if size is None else size - tape.offset
    return location.error(
        f"it needs {needed:,} bytes, but only {present:,} are left. {framing.why_short}"
    )


def _place(first: Location, starts: Int64s, k: int) -> Location:
    return Location(first.source, first.record + k, first.offset + int(starts[k]))


def _distrust(shard: FramedShard, tape: Tape) -> None:
    """Without checksums of their own, no record of a damaged compressed stream can be trusted."""
    damaged = tape.error and not isinstance(tape.error, TruncationError)
    if tape.error and damaged and not shard.framing.checksummed:
        raise tape.error


def _check_end(shard: FramedShard, tape: Tape, record: int, losses: Losses) -> None:
    location = Location(shard.source, record, tape.offset)
    surplus = tape.finish()
    _distrust(shard, tape)
    missing = 0 if shard.count is None else shard.count - record
    if tape.error:
        losses.report(location.error(tape.error._problem), surplus, missing)
    elif missing:
        problem = f"{shard.promised_by} promises {shard.count:,} records, but the file ends here."
        losses.report(location.error(f"{problem} It is truncated; {SKIP_ADVICE}"), 0, missing)
    elif surplus:
        problem = f"{surplus:,} surplus bytes follow the records that {shard.promised_by} promises."
        losses.report(location.error(problem), surplus, 0)


def joined(parts: list[Frames]) -> Frames:
    """Frames as they were cut, end to end."""
    if len(parts) == 1:
        return parts[0]
    data, starts, ends, ids, places = zip(*parts, strict=True)
    counts = np.array([*map(len, ids)])
    firsts = offsets_of(counts)
    shifts = offsets_of(np.array([*map(len, data)]))[:-1].repeat(counts)

    def location(number: int) -> Location:
        k = int(firsts.searchsorted(number, "right")) - 1
        return places[k](number - int(firsts[k]))  # type: ignore[no-any-return]

    starts, ends = np.concatenate(starts) + shifts, np.concatenate(ends) + shifts
    return Frames(np.concatenate(data), starts, ends, np.arange(firsts[-1]), location)


def report(frames: Frames, problems: Problems, losses: Losses) -> None:
    """Pass bad records to `losses`, in file order."""
    for number, problem in sorted(problems):
        k = frames.ids.searchsorted(number)
        error: FormatError = frames.location(number).error(problem)
        losses.report(error, int(frames.ends[k] - frames.starts[k]))


def add_lines(shard: FramedShard, losses: Losses) -> None:
    """Give a text file's problems their line numbers, all in one pass."""
    if shard.with_lines and losses.problems:
        losses.problems = shard.with_lines(shard.source, losses.problems)


def without(frames: Frames, problems: Problems) -> Frames:
    bad = [number for number, _ in problems]
    return frames.select(~np.isin(frames.ids, bad)) if bad else frames

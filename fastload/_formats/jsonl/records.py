"""JSON Lines: UTF-8 text with a JSON object on each line. One array of objects is read as well.

Blank lines, CRLF, byte order marks and a last line without a newline are all ordinary. Of a
repeated key the last counts, a lone surrogate becomes U+FFFD, and NaN and Infinity are floats.
"""

import re
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np

from fastload._core.damage import Losses
from fastload._core.schema import label, type_of
from fastload._core.source import Location
from fastload._formats.format import Batch, Fit, Format
from fastload._formats.jsonl.inference import infer
from fastload._formats.jsonl.lines import ARRAY_START, BLANKS, error_at, with_lines
from fastload._formats.jsonl.problems import excerpt, no_object
from fastload._formats.readers.framed import FramedReader
from fastload._kernels import json_frames as kernel
from fastload._storage.probe import FURTHEST_GUESS, Probe
from fastload._storage.tape import Tape
from fastload._tables.cutting import SKIP_ADVICE
from fastload._tables.shards import FramedShard, Frames, Problems
from fastload._values.arrays import Int64s
from fastload._values.errors import FormatError, LimitError

NAMES = r"\.(jsonl|ndjson|jsonlines)(?![a-z])"
# An object and its first key, perhaps in an array; and then nothing that text wouldn't have.
START = re.compile(
    BLANKS + rb'(?:\[\s*)?\{\s*(?:\}|"(?:[^"\\\n]|\\.)*"\s*:)[^\0-\x08]{0,256}+(?![\0-\x08])'
)
INDENTED_OBJECT = re.compile(BLANKS + rb'\{\s*\n\s*"')
EMPTY_ARRAY = re.compile(BLANKS + rb"\[\s*\]\s*")
LEADING_BLANKS = re.compile(BLANKS)
REST_OF_LINE = re.compile(rb"[^\n]*")
ARRAY_END = re.compile(rb"[\[,]?\s*\]")
UTF16 = re.compile(rb"\xff\xfe[\[{\s]\0|\xfe\xff\0[\[{\s]|[\[{]\0[\s\"{]\0|\0[\[{]\0[\s\"{]")
# The names under which a single record is data, and no configuration or server's reply.
NAME_OF_DATA = re.compile(rf"{NAMES}|(\d\d.*|\d)\.json$|^[^.]*$")
TOO_LONG = f"the record is longer than the limit of {kernel.LONGEST_RECORD:,} bytes."


def _pass_over(pattern: re.Pattern[bytes], tape: Tape) -> None:
    """Pass a run of what the pattern matches, however long it is."""
    # Three bytes are a whole byte order mark.
    while (tape.fill(3) or tape.data) and (found := pattern.match(tape.data)) and found.end():
        tape.take(found.end())


class _Lines:
    """The framing of JSON Lines. It is also their `Ending`, which passes blanks."""

    checksummed = False
    why_short = f"The file is probably truncated; {SKIP_ADVICE}"
    key = "jsonl"
    marker = b""

    def find(self, data: memoryview, ends: Int64s) -> tuple[int, int]:
        return kernel.find_lines(data, ends)

    def explain(self, data: memoryview) -> tuple[str, type[FormatError]]:
        return (TOO_LONG, LimitError) if data[0] == ord("{") else (no_object(data), FormatError)

    def recover(self, tape: Tape) -> None:
        _pass_over(REST_OF_LINE, tape)
        _pass_over(LEADING_BLANKS, tape)

    def open(self, frames: Frames) -> tuple[Frames, Problems]:
        return frames, []

    def finish(self, tape: Tape, location: Location, losses: Losses) -> None:
        _pass_over(LEADING_BLANKS, tape)


class _Elements(_Lines):
    """The framing of an array, and its `Ending`."""

    why_short = f"The array is never closed, so the file is probably truncated; {SKIP_ADVICE}"
    key = "json array"
    marker = b"]"

    def find(self, data: memoryview, ends: Int64s) -> tuple[int, int]:
        return kernel.find_elements(data, ends)

    def explain(self, data: memoryview) -> tuple[str, type[FormatError]]:
        return TOO_LONG, LimitError

    def recover(self, tape: Tape) -> None:
        """Once the brackets don't match, nothing tells where a later record starts."""
        tape.skip()

    def finish(self, tape: Tape, location: Location, losses: Losses) -> None:
        closing = ARRAY_END.match(tape.data)
        assert closing
        tape.take(closing.end())
        _pass_over(LEADING_BLANKS, tape)
        if tape.fill(1):
            location = location._replace(offset=tape.offset)
            problem = (
                f"{excerpt(tape.data)} follows the end of the array. A file has to be one array of "
                "objects, or have an object on each line."
            )
            error = location.error(problem) if losses.policy.skips else error_at(location, problem)
            losses.policy.admit(error)
            losses.report(error, tape.skip())


LINES, ELEMENTS = _Lines(), _Elements()


def _sniff(probe: Probe) -> Fit:
    if EMPTY_ARRAY.fullmatch(probe.head) and NAME_OF_DATA.search(probe.name):
        return Fit.LIKELY
    if not START.match(probe.head) or INDENTED_OBJECT.match(probe.head):
        return Fit.NO
    if NAME_OF_DATA.search(probe.name) or _has_two_records(probe.head):
        return Fit.CERTAIN
    if ARRAY_START.match(probe.head) and probe.name.endswith(".json"):
        return Fit.CERTAIN
    start = probe.glance(FURTHEST_GUESS)
    if _has_two_records(start):
        return Fit.CERTAIN
    return Fit.LIKELY if len(start) == FURTHEST_GUESS else Fit.NO


def _has_two_records(data: bytes) -> bool:
    blanks = LEADING_BLANKS.match(data)
    assert blanks
    records = data[blanks.end() :]
    framing = ELEMENTS if records[:1] == b"[" else LINES
    ends = np.zeros(1, np.int64)
    count, _ = framing.find(memoryview(records), ends)
    return count == 1 and records[ends[0] : ends[0] + 1] not in (b"", b"]")


def _describe(probe: Probe) -> list[FramedShard]:
    source = probe.source
    if UTF16.match(probe.head):
        raise source.error("this is UTF-16, but JSON has to be UTF-8. Save it so.", offset=0)
    if INDENTED_OBJECT.match(probe.head):
        problem = (
            "this is an indented JSON object, and not records: those are an object on each line, "
            "or one array of objects. json.load reads it."
        )
        raise source.error(problem, offset=0)
    array = ARRAY_START.match(probe.head)
    framing = ELEMENTS if array else LINES
    return [
        FramedShard(
            source,
            framing,
            decoder=None,
            offset=array.end() if array else 0,
            infer=infer,
            ending=framing,
            ends_open=not array,
            with_lines=with_lines,
        )
    ]


def _write(file: BinaryIO, batches: Iterable[Batch]) -> None:
    import json

    for batch in batches:
        for name, column in zip(batch, map(type_of, batch.values()), strict=True):
            is_number = not column.is_bytes and column.dtype.kind in "biuf"
            if name is None or not (is_number or column.is_text):
                problem = f"JSON holds named numbers and text, but {label(name)} is {column}"
                raise ValueError(problem)
        for values in zip(*(column.tolist() for column in batch.values()), strict=True):
            record = dict(zip(batch, values, strict=True))
            file.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")


class _JsonReader(FramedReader):
    has_nulls = True


FORMATS = [
    Format(
        "jsonl",
        NAMES,
        _sniff,
        _JsonReader(_describe),
        _write,
        appends=True,
        may_be_empty=True,
        writes_columns=True,
    )
]

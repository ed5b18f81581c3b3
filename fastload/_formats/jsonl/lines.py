"""Line numbers for errors. No index keeps them, so the file is read again as far as the record."""

import re
from collections.abc import Iterable

from fastload._core.source import ByteSource, Location
from fastload._kernels.json_frames import count_newlines
from fastload._storage.tape import Tape
from fastload._values.errors import FormatError

BLANKS = rb"(?:[ \t\r\n]|\xef\xbb\xbf)*+"
ARRAY_START = re.compile(BLANKS + rb"(?=\[)")
# An array's record starts with the bracket or comma before it, which is often on an earlier line.
SEPARATOR = re.compile(rb"(?:[\[,]\s*)?")
LONGEST_SEPARATOR = 4096


def _lines_at(source: ByteSource, offsets: Iterable[int]) -> dict[int, int]:
    tape = Tape(source)
    tape.fill(LONGEST_SEPARATOR)
    is_array = ARRAY_START.match(tape.data)
    line, lines = 1, {}
    for offset in sorted(offsets):
        while tape.offset < offset and tape.fill(1):
            line += count_newlines(tape.take(offset - tape.offset))
        tape.fill(LONGEST_SEPARATOR)
        separator = is_array and SEPARATOR.match(tape.data)
        lines[offset] = line + (separator[0].count(b"\n") if separator else 0)
    return lines


def line_of(location: Location) -> int:
    return _lines_at(location.source, [location.offset])[location.offset]


def error_at(
    location: Location, problem: str, kind: type[FormatError] = FormatError
) -> FormatError:
    return with_lines(location.source, [location.error(problem, kind)])[0]


def with_lines(source: ByteSource, errors: list[FormatError]) -> list[FormatError]:
    if not source.repeatable:
        return errors
    lines = _lines_at(source, [error.offset or 0 for error in errors])
    return [
        source.error(
            f"line {lines[error.offset or 0]}: {error._problem}",
            error.record,
            error.offset,
            type(error),
        )
        for error in errors
    ]

"""Everything that the commands print. Text from files passes through `printable` here."""

import errno
import re
import shutil
import sys
import time
from collections.abc import Sequence
from typing import Self

from fastload import FormatError

FINE, BAD_DATA, USAGE = 0, 1, 2
# Anything else is a bug, and keeps its traceback.
EXPECTED = (ValueError, OSError, MemoryError, ImportError)
WRONG_PATH = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
# The library's advice names Python arguments.
ADVICE = {
    r'on_error="skip"': "`fastload convert --skip-damaged`",
    r'format="([\w-]+)"': r"--format \1",
    r"format=: a name, or a Layout for your own records": "--format",
    r"(?<= )(format|fields)=(?=[,.]|$)": r"--\1",
    r"^fields (?=names|must)": "--fields ",
    r"with to=": "with --to ",
    r"a dict of sources$": "NAME=FILE",
}


class UsageError(ValueError):
    """The command can't be carried out as it was given."""


def printable(text: str) -> str:
    """Escape control characters, so that text from a file can't drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def say(line: str = "") -> None:
    try:
        print(printable(line), flush=True)
    except OSError as error:
        # This is how Windows reports a pipe that was closed.
        if error.errno == errno.EINVAL:
            raise BrokenPipeError from None
        raise


def complain(line: str) -> None:
    print(f"fastload: {printable(line)}", file=sys.stderr)


def fail(error: Exception) -> int:
    """Report an error in one line, and return the exit status that it calls for."""
    complain(explain(error))
    wrong_request = isinstance(error, ValueError) and not isinstance(error, FormatError)
    return USAGE if wrong_request or isinstance(error, WRONG_PATH) else BAD_DATA


def explain(error: object) -> str:
    if isinstance(error, FormatError):
        path = printable(error.path or "")
        return path + _for_a_shell(str(error).removeprefix(path))
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return "out of memory" if isinstance(error, MemoryError) else _for_a_shell(str(error))


def _for_a_shell(text: str) -> str:
    for pattern, replacement in ADVICE.items():
        text = re.sub(pattern, replacement, text)
    return text


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: max(0, width - 3)]}..."


def say_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        say((indent + "  ".join(map(str.ljust, row, widths))).rstrip())


class Bar:
    """A progress bar that is drawn only on a terminal, and that leaves nothing behind."""

    CELLS = 24
    PAUSE = 0.1

    def __init__(self, title: str) -> None:
        self.title = printable(title)
        self.visible = sys.stderr.isatty()
        self.width = 0
        self.due = 0.0

    def update(self, share: float) -> None:
        if not self.visible or time.monotonic() < self.due:
            return
        self.due = time.monotonic() + self.PAUSE
        bar = f"[{'#' * int(share * self.CELLS):{self.CELLS}}] {share:4.0%} {self.title}"
        # A line that wraps can't be drawn over.
        self._draw(shortened(bar, shutil.get_terminal_size().columns - 1))

    def _draw(self, line: str) -> None:
        print(f"\r{line:{self.width}}\r", end="", file=sys.stderr, flush=True)
        self.width = len(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.width:
            self._draw("")

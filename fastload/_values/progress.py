"""A progress bar that is drawn only on a terminal, and that leaves nothing behind."""

import shutil
import sys
import time
from typing import Self

from fastload._values.errors import printable

CELLS = 24
# The seconds between two drawings.
PAUSE = 0.1


class Bar:
    def __init__(self, title: str, delay: float = 0) -> None:
        """Nothing is drawn for the first `delay` seconds."""
        self.title = printable(title)
        self.visible = bool(sys.stderr and sys.stderr.isatty())
        self.width = 0
        self.due = time.monotonic() + delay

    def update(self, share: float) -> None:
        if not self.visible or time.monotonic() < self.due:
            return
        self.due = time.monotonic() + PAUSE
        line = f"[{'#' * int(share * CELLS):{CELLS}}] {share:4.0%} {self.title}"
        # A line that wraps can't be drawn over.
        self._draw(line[: shutil.get_terminal_size().columns - 1])

    def _draw(self, line: str) -> None:
        print(f"\r{line:{self.width}}\r", end="", file=sys.stderr, flush=True)
        self.width = len(line)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self.width:
            self._draw("")

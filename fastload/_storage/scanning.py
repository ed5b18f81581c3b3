"""A scan of slow sources keeps what it fetches, and shows on a terminal how far it is."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fastload._core.source import ByteSource

CELLS, PAUSE = 24, 0.1


class _ScanBar:
    def __init__(self, quiet: bool) -> None:
        self.total, self.done = 1, 0
        self.width = 0
        self.due = 0.0
        self.visible = bool(not quiet and sys.stderr and sys.stderr.isatty())

    def advance(self, size: int) -> None:
        self.done += size
        if self.visible and time.monotonic() >= self.due:
            self.due, share = time.monotonic() + PAUSE, min(1, self.done / self.total)
            cells = f"[{'#' * int(share * CELLS):{CELLS}}]"
            self.draw(f"{cells} {share:4.0%} indexing {self.total / 1e6:,.0f} MB")

    def draw(self, line: str) -> None:
        sys.stderr.write(f"\r{line:{self.width}}\r")
        sys.stderr.flush()
        self.width = len(line)


@contextmanager
def scanning(sources: Iterable[ByteSource], quiet: bool = False) -> Iterator[None]:
    bar = _ScanBar(quiet)
    watched = [each for each in sources if each.watch_scan(bar.advance)]
    bar.total = max(1, sum(each.stored_size or 0 for each in watched))
    try:
        yield
    finally:
        for each in watched:
            each.watch_scan(None)
        if bar.width:
            bar.draw("")

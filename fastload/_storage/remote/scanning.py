"""A scan of remote objects keeps what it fetches, and shows on a terminal how far it is."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from fastload._core.source import ByteSource
from fastload._storage.remote.source import remotes_of

CELLS, PAUSE = 24, 0.1


class _ScanBar:
    def __init__(self, total: int, quiet: bool) -> None:
        self.total, self.done, self.width, self.due = max(1, total), 0, 0, 0.0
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
    # A scan with no cache, such as that of `verify`, isn't making an index.
    remotes = [each for each in remotes_of(sources) if each.cache]
    bar = _ScanBar(sum(each.size or 0 for each in remotes), quiet)
    try:
        for each in remotes:
            each.scanned = bar.advance
        yield
    finally:
        for each in remotes:
            each.scanned = None
        if bar.width:
            bar.draw("")

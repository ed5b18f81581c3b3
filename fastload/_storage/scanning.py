"""A scan keeps what it fetches from slow sources, and shows on a terminal how far it is."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fastload._core.source import ByteSource

CELLS, PAUSE = 24, 0.1
# A scan of local files shows a bar only once it has taken this many seconds.
PATIENCE = 1.0


class ScanBar:
    def __init__(self, sources: Sequence[ByteSource], quiet: bool) -> None:
        self.visible = bool(not quiet and sys.stderr and sys.stderr.isatty())
        self.total = max(1, sum(each.stored_size or 0 for each in sources))
        self.done = 0.0
        self.width = 0
        self.due = time.monotonic() + PATIENCE

    def listener(self, source: ByteSource) -> Callable[[float], None]:
        """What to tell of the share of `source` that has been scanned."""
        last = 0.0

        def hear(share: float) -> None:
            nonlocal last
            self.advance(max(0, share - last) * (source.stored_size or 0))
            last = max(last, share)

        return hear

    def advance(self, size: float) -> None:
        self.done += size
        if self.visible and time.monotonic() >= self.due:
            self.due = time.monotonic() + PAUSE
            share = min(1, self.done / self.total)
            cells = f"[{'#' * int(share * CELLS):{CELLS}}]"
            self.draw(f"{cells} {share:4.0%} indexing {self.total / 1e6:,.0f} MB")

    def draw(self, line: str) -> None:
        sys.stderr.write(f"\r{line:{self.width}}\r")
        sys.stderr.flush()
        self.width = len(line)


@contextmanager
def scanning(sources: Sequence[ByteSource], quiet: bool = False) -> Iterator[ScanBar]:
    bar = ScanBar(sources, quiet)
    keeping = [each for each in sources if each.keep_fetched(True)]
    if keeping:
        bar.due = 0
    try:
        yield bar
    finally:
        for each in keeping:
            each.keep_fetched(False)
        if bar.width:
            bar.draw("")

"""A scan keeps what it fetches from slow sources, and shows on a terminal how far it is."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fastload._core.source import ByteSource
from fastload._values.progress import Bar

# A scan of local files shows a bar only once it has taken this many seconds.
PATIENCE = 1.0


class ScanBar(Bar):
    """One bar for several sources, which threads scan side by side."""

    def __init__(self, sources: Sequence[ByteSource], delay: float) -> None:
        self.total = max(1, sum(each.stored_size or 0 for each in sources))
        self.done = 0.0
        super().__init__(f"indexing {self.total / 1e6:,.0f} MB", delay)

    def listener(self, source: ByteSource) -> Callable[[float], None]:
        """What to tell of the share of `source` that has been scanned."""
        last = 0.0

        def hear(share: float) -> None:
            nonlocal last
            self.done += max(0, share - last) * (source.stored_size or 0)
            self.update(min(1, self.done / self.total))
            last = max(last, share)

        return hear


@contextmanager
def scanning(sources: Sequence[ByteSource], quiet: bool = False) -> Iterator[ScanBar]:
    keeping = [each for each in sources if each.keep_fetched(True)]
    delay = 0 if keeping else PATIENCE
    try:
        with ScanBar(sources, math.inf if quiet else delay) as bar:
            yield bar
    finally:
        for each in keeping:
            each.keep_fetched(False)

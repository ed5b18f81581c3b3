"""Bytes that have been brought to memory, where kernels can't or shouldn't read them in place.

That serves sources without a native handle, compressed streams in order, and the windows of a block
shuffle. Whichever it is, the records are then decoded and placed as if they came from a file.
"""

from collections.abc import Sequence

from fastload._kernels.locate import Ranges
from fastload._kernels.memory import Recycler
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route
from fastload._kernels.spans import Inventory, relocated
from fastload._values.arrays import BYTE, Int64s

# Three rows: a shard, and the start and the stop of some bytes in it.
Spans = Int64s


class FetchedSpans:
    """Memory for some spans of a table. Those within `gap` of each other become one."""

    def __init__(self, spans: Spans, gap: int, recycler: Recycler | None) -> None:
        self.inventory = Inventory(spans, gap)
        self.data = (recycler or Recycler(0)).allocate((self.inventory.size,), BYTE)
        self.origin = Origin(self.data)


def find_in(
    several: Sequence[FetchedSpans], ranges: Ranges, route: Route
) -> tuple[list[Origin], Ranges] | None:
    """The same ranges, as they lie in whichever of `several` has each, if one has each whole."""
    moved = relocated([each.inventory for each in several], ranges, route)
    return moved and ([each.origin for each in several], moved)

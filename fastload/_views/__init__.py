"""Views: row sources that map their row numbers to those of others, and read nothing themselves."""

from fastload._views.converted import Cast, with_casts
from fastload._views.fields import Renamed, RowNumbers, classes_of
from fastload._views.joined import Concat, Mix
from fastload._views.lengths import lengths_of
from fastload._views.packed import EndToEnd, Packed
from fastload._views.padded import split_pads, with_pads
from fastload._views.reindexed import Picked, Shuffled, Sliced
from fastload._views.whole import PackedWhole
from fastload._views.windows import Windows

__all__ = [
    "Cast",
    "Concat",
    "EndToEnd",
    "Mix",
    "Packed",
    "PackedWhole",
    "Picked",
    "Renamed",
    "RowNumbers",
    "Shuffled",
    "Sliced",
    "Windows",
    "classes_of",
    "lengths_of",
    "split_pads",
    "with_casts",
    "with_pads",
]

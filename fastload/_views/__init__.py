"""Views: row sources that map their row numbers to those of others, and read nothing themselves."""

from fastload._views.fields import Renamed, RowNumbers
from fastload._views.joined import Concat, Mix
from fastload._views.packed import Packed
from fastload._views.reindexed import Picked, Shuffled, Sliced
from fastload._views.windows import Windows

__all__ = [
    "Concat",
    "Mix",
    "Packed",
    "Picked",
    "Renamed",
    "RowNumbers",
    "Shuffled",
    "Sliced",
    "Windows",
]

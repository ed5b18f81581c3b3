"""A dataset as a later epoch sees it, in which each mix has gone on along its endless sequence."""

from copy import copy
from itertools import count

from fastload._core.options import Settings
from fastload._core.rows import RowSource
from fastload._views.fields import RowNumbers
from fastload._views.joined import Concat, Mix
from fastload._views.packed import Packed
from fastload._views.reindexed import Picked, Sliced
from fastload._views.whole import PackedWhole


def in_epoch(source: RowSource, epoch: int, settings: Settings) -> RowSource:
    """A source of the same length and schema. It is `source` itself if that has no mix to move."""
    # A selection names particular records, and they stay the same.
    if epoch == 0 or isinstance(source, Picked | Sliced):
        return source
    if isinstance(source, Packed):
        return _packed(source, epoch, settings)
    parents = [in_epoch(parent, epoch, settings) for parent in source.parents]
    if isinstance(source, Mix):
        later = copy(source)
        later.parents = tuple(parents)
        later.first = _first_row(epoch, source.index())
        return later
    if parents == list(source.parents):
        return source
    return source.with_parents(_counted_on(parent, epoch) for parent in parents)


def _first_row(epoch: int, length: int) -> int:
    """Where an epoch starts in an endless sequence, which begins again before int64 overflows."""
    return epoch % (2**63 // length) * length if length else 0


def _counted_on(source: RowSource, epoch: int) -> RowSource:
    """Row numbers beside a mix go on with it, since the first epoch's belong to other records."""
    if not isinstance(source, RowNumbers):
        return source
    return RowNumbers(source.name, source.index(), _first_row(epoch, source.index()))


def _packed(first: Packed, epoch: int, settings: Settings) -> RowSource:
    """As many rows as the first epoch has. If its documents make fewer, later ones follow them."""
    original = first.parents[0] if first.parents else first.documents
    documents = in_epoch(original, epoch, settings)
    if documents is original:
        return first
    later = (in_epoch(original, each, settings) for each in count(epoch + 1))
    packed: RowSource = first.repacked(documents, settings)
    while packed.index() < first.index():
        if isinstance(first, PackedWhole):
            # Fitted together, the later documents would take the place of this epoch's.
            packed = Concat([packed, first.repacked(next(later), settings)])
        else:
            documents = Concat([documents, next(later)])
            packed = first.repacked(documents, settings)
    return Sliced(packed, range(first.index())).only(first.schema)

"""The length of one field in every record. A table whose index lacks them has them cached."""

from hashlib import sha256

import numpy as np

from fastload._core.options import Settings
from fastload._core.rows import Context, Rows, RowSource, StoredRows, listed
from fastload._core.schema import Name, label
from fastload._core.source import cached
from fastload._stages.staged import Staged
from fastload._tables.joins import Chain, SideBySide
from fastload._values.arrays import Int64s
from fastload._views.converted import Converted
from fastload._views.fields import Renamed
from fastload._views.length_pass import for_each_lengths
from fastload._views.padded import Padded
from fastload._views.reindexed import Reindexed

# A view of less than this share of a table is measured alone, and isn't cached.
LEAST_SHARE = 1 / 8


def lengths_of(source: RowSource, name: Name, settings: Settings) -> Int64s:
    """The length of a field's first axis in each record, before any padding."""
    count = source.index()
    if 8 * count > settings.limit:
        raise ValueError(
            f"the lengths of {count:,} records take 8 bytes each, but the limit is "
            f"{settings.limit:,}. Give a mix a shorter length, since its epochs go on."
        )
    return _measured(_prepared(source.only([name]), count, settings), settings)


class KnownLengths(RowSource):
    """It stands in for a source of one field, and only tells the lengths."""

    def __init__(self, source: RowSource, known: Int64s) -> None:
        self.count = source.index()
        self.known = known

    def lengths(self, rows: Rows, context: Context) -> Int64s:
        return self.known[listed(rows, 0)[0]]

    def record_size(self) -> int:
        return 8


def _prepared(source: RowSource, wanted: int, settings: Settings) -> RowSource:
    """A source of one field without its padding, in which no table has to be read again."""
    [(name, column)] = source.schema.items()
    if isinstance(source, Staged) and source.makers[name].keeps_lengths:
        return _prepared(source.parents[0].only(source.makers[name].inputs[:1]), wanted, settings)
    if isinstance(source, Converted | Padded | Renamed | SideBySide):
        return _prepared(source.parents[0], wanted, settings)
    if isinstance(source, Reindexed | Chain):
        return source.with_parents(_prepared(each, wanted, settings) for each in source.parents)
    if not column.depth:
        if not column.shape:
            raise ValueError(f"{label(name)} is one value in each record, and so has no length")
        return KnownLengths(source, np.broadcast_to(np.int64(column.shape[0]), source.index()))
    if not isinstance(source, StoredRows) or source.indexes_lengths:
        return source
    if wanted < LEAST_SHARE * source.index():
        return source
    return KnownLengths(source, _cached(source, settings))


def _cached(table: StoredRows, settings: Settings) -> Int64s:
    identities = [file.identity() for file in table.sources]
    # Which records were skipped depends on the fields that were chosen, and the key lacks those.
    is_whole = not any(losses.places for losses in table.losses)
    if not (settings.cache and table.opened_with and is_whole and identities and all(identities)):
        return _measured(table, settings)

    def measure() -> bytes:
        return _measured(table, settings).astype("<i8", copy=False).tobytes()

    key = repr((identities, table.opened_with, table.outputs[0].field, table.index()))
    digest = sha256(key.encode(errors="surrogatepass")).hexdigest()
    stored = cached(settings.cache, table.sources[0], f"lengths {digest}", measure)
    return np.frombuffer(stored, "<i8").astype(np.int64, copy=False)


def _measured(source: RowSource, settings: Settings) -> Int64s:
    lengths = np.empty(source.index(), np.int64)

    def keep(rows: range, found: Int64s, _: object) -> None:
        lengths[rows.start : rows.stop] = found

    for_each_lengths(source, settings, keep)
    return lengths

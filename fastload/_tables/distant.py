"""What changes when a table's files are remote: more threads, and segments kept in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from fastload._core.options import READS_AT_ONCE, Settings
from fastload._core.readahead import DEPTH, SEGMENT
from fastload._core.source import ByteSource, Seekable
from fastload._kernels.executor import for_each
from fastload._kernels.gather import gather
from fastload._kernels.locate import Ranges
from fastload._storage.cache.cache import Cache
from fastload._storage.remote.source import IN_FLIGHT, Remote, RemoteFile, home_of
from fastload._values.arrays import Bytes, Int64s, offsets_of
from fastload._values.errors import ChangedError
from fastload._values.runs import BYTEWISE, expand_runs

T = TypeVar("T")


def for_sources(settings: Settings, sources: Sequence[ByteSource]) -> Settings:
    """Remote files get a cache even in `load`, since scanning one again means fetching it again."""
    remotes = [each for each in sources if isinstance(each, Remote)]
    if not remotes:
        return settings
    cache = settings.cache or Cache()
    for each in remotes:
        each.cache = cache
    cache.pins = True
    return replace(settings, cache=cache, remote=True)


def at_once(work: Callable[[int], T], sources: Sequence[object], settings: Settings) -> list[T]:
    """`work(k)` for each source. If they are remote, their waits overlap."""
    if not settings.remote:
        return [*map(work, range(len(sources)))]
    return for_each(range(len(sources)), lambda k, _: work(k), min(IN_FLIGHT, len(sources)))


def shards_at_once(sizes: Sequence[int]) -> int:
    """How many remote files to stream at once. A small one has few requests to overlap."""
    segments = min(DEPTH, -(-sum(sizes) // len(sizes) // SEGMENT))
    return min(len(sizes), IN_FLIGHT, READS_AT_ONCE * DEPTH // max(1, segments))


def copy_from_segments(
    sources: Sequence[Seekable], owners: Int64s, starts: Int64s, stops: Int64s, data: Bytes
) -> tuple[Int64s, Int64s, Int64s, Int64s]:
    """Copy ranges of `sources[owners[i]]` to `data`, end to end, by way of the cache.

    Return what it had no room for, as owners, starts, stops and places in `data`.
    """
    homes, bases = zip(*map(home_of, sources), strict=True)
    base = np.array(bases, np.int64)[owners]
    # Each range is cut where it crosses from one segment into the next.
    firsts = (base + starts) // SEGMENT
    cuts = np.where(starts < stops, (base + stops - 1) // SEGMENT + 1 - firsts, 0)
    numbers, owners = expand_runs(firsts, cuts), owners.repeat(cuts)
    edges = numbers * SEGMENT - base.repeat(cuts)
    starts = np.maximum(starts.repeat(cuts), edges)
    stops = np.minimum(stops.repeat(cuts), edges + SEGMENT)
    places = offsets_of(stops - starts)[:-1]

    keys, which = np.unique(numbers * len(homes) + owners, return_inverse=True)
    wanted = [(homes[key % len(homes)], key // len(homes)) for key in keys.tolist()]
    origins: list[Any] = [segment and segment.origin for segment in _segments(wanted)]
    kept = np.array([origin is not None for origin in origins], bool)[which]
    ranges = Ranges(which[kept], (starts - edges)[kept], (stops - starts)[kept], places[kept])
    try:
        if kept.any():
            gather([BYTEWISE], {None: data}, origins, ranges)
    except ChangedError:
        # Someone has removed the cache's files by hand, which `read_at` copes with.
        kept[:] = False
    return owners[~kept], starts[~kept], stops[~kept], places[~kept]


def _segments(wanted: list[tuple[Seekable, int]]) -> list[Seekable | None]:
    files = [(file if isinstance(file, RemoteFile) else None, number) for file, number in wanted]
    missing = [(file, number) for file, number in files if file and number not in file.segments]
    for_each(missing, lambda each, _: each[0].segment(each[1], True), min(IN_FLIGHT, len(missing)))
    return [file.segments.get(number) if file else None for file, number in files]

"""Bringing many ranges of many sources to memory at once.

Each source says how near ranges merge, how many reads are in flight, and what the cache keeps.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fastload._core.readahead import SEGMENT
from fastload._core.source import Seekable
from fastload._kernels.executor import for_each
from fastload._kernels.gather import gather
from fastload._kernels.locate import Ranges
from fastload._kernels.origin import Origin
from fastload._values.arrays import Bytes, Int64s
from fastload._values.errors import ChangedError
from fastload._values.runs import BYTEWISE, expand_runs

# Four rows: a source's number, the start and the stop of some bytes in it, and where they go.
Placed = Int64s


def read_ranges(
    sources: Sequence[Seekable], placed: Placed, data: Bytes, by_segments: bool = False
) -> None:
    """Read each range to its place in `data`, with as many reads under way as the sources want.

    `by_segments` is for ranges whose neighbours will be wanted later, and has the cache keep those.
    """
    if by_segments and sources:
        placed = _copy_from_segments(sources, placed, data)
    reads = [*_reads(sources, placed, data.data)]
    in_flight = max((source.in_flight for source in sources), default=1)
    for_each(reads, lambda read, _: read[0].read_at(read[1], read[2]), in_flight, waits=True)


def _reads(
    sources: Sequence[Seekable], placed: Placed, data: memoryview
) -> Iterator[tuple[Seekable, memoryview, int]]:
    for number, start, stop, place in placed.T.tolist():
        source, buffer = sources[number], data[place : place + stop - start]
        for done in range(0, len(buffer), source.largest_read):
            yield source, buffer[done : done + source.largest_read], start + done


def copy_ranges(origins: list[Origin], placed: Placed, data: Bytes, threads: int) -> None:
    """The same for sources that kernels can read. The places follow each other."""

    def copy(first: int, _: object) -> None:
        numbers, starts, stops, places = placed[:, first : first + step]
        ranges = Ranges(numbers, starts, stops - starts, int(places[0]), scans=True)
        gather([BYTEWISE], {None: data}, origins, ranges)

    step = max(1, -(-placed.shape[1] // threads))
    for_each(range(0, placed.shape[1], step), copy, threads)


def _copy_from_segments(sources: Sequence[Seekable], placed: Placed, data: Bytes) -> Placed:
    """Read ranges by way of their sources' segments in the cache. Return those that have none."""
    wholes, bases = zip(*(source.whole() for source in sources), strict=True)
    placed, numbers, within = _cut_at_segments(placed, np.array(bases, np.int64))
    owners, starts, stops, places = placed
    keys, which = np.unique(numbers * len(wholes) + owners, return_inverse=True)
    wanted = [(wholes[key % len(wholes)], key // len(wholes)) for key in keys.tolist()]
    origins: list[Any] = [segment and segment.origin for segment in _segments(wanted)]
    cached = np.array([origin is not None for origin in origins], bool)[which]
    if cached.any():
        ranges = Ranges(which[cached], within[cached], (stops - starts)[cached], places[cached])
        try:
            gather([BYTEWISE], {None: data}, origins, ranges)
        except ChangedError:
            # A segment has been removed from the cache, which `read_at` copes with.
            return placed
    return placed[:, ~cached]


def _cut_at_segments(placed: Placed, bases: Int64s) -> tuple[Placed, Int64s, Int64s]:
    """The ranges in pieces, with the number of each piece's segment and its start within that."""
    owners, starts, stops, _ = placed
    firsts = (bases[owners] + starts) // SEGMENT
    lasts = (bases[owners] + stops - 1) // SEGMENT
    counts = np.where(starts < stops, lasts + 1 - firsts, 0)
    numbers = expand_runs(firsts, counts)
    owners, starts, stops, places = placed.repeat(counts, axis=1)
    edges = numbers * SEGMENT - bases[owners]
    cut_starts, cut_stops = np.maximum(starts, edges), np.minimum(stops, edges + SEGMENT)
    pieces = np.array([owners, cut_starts, cut_stops, places + cut_starts - starts])
    return pieces, numbers, cut_starts - edges


def _segments(wanted: list[tuple[Seekable, int]]) -> list[Seekable | None]:
    found = [source.segment(number, fetch=False) for source, number in wanted]
    missing = [k for k, segment in enumerate(found) if not segment]

    def fetch(k: int, _: object) -> None:
        source, number = wanted[k]
        found[k] = source.segment(number, fetch=True)

    in_flight = max((wanted[k][0].in_flight for k in missing), default=1)
    for_each(missing, fetch, in_flight, waits=True)
    return found

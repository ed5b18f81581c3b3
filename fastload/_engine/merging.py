"""Joining the records of small files, since each chunk costs as much Python as a large one."""

from collections.abc import Iterator

import numpy as np

from fastload._engine.descriptions import Frames, Place
from fastload._values.arrays import offsets_of

# Copying a larger chunk would take longer than that Python.
SMALL_CHUNK = 256 << 10


def merged(
    chunks: Iterator[tuple[Frames, float]], most: int, size: int
) -> Iterator[tuple[Frames, float]]:
    """Join neighbours, up to `most` records and `size` bytes. Each comes with a fraction."""
    held: list[Frames] = []
    records = length = 0
    fraction = 0.0
    try:
        for frames, next_fraction in chunks:
            large = len(frames.data) > SMALL_CHUNK
            records, length = records + len(frames.ids), length + len(frames.data)
            if held and (large or records > most or length > size):
                yield _joined(held), fraction
                held, records, length = [], len(frames.ids), len(frames.data)
            fraction = next_fraction
            if large:
                yield frames, fraction
                records = length = 0
            else:
                # A view would keep its whole buffer, which for a stream has a full chunk's size.
                held.append(frames._replace(data=bytes(frames.data)))
    except Exception:
        # A fault in the records before this one must be reported first.
        if held:
            yield _joined(held), fraction
        raise
    if held:
        yield _joined(held), fraction


def _joined(parts: list[Frames]) -> Frames:
    """`parts` must be as they were cut, with every record."""
    if len(parts) == 1:
        return parts[0]
    counts = np.array([len(part.ids) for part in parts])
    firsts, places = offsets_of(counts), [part.place for part in parts]
    shifts = offsets_of(np.array([len(part.data) for part in parts]))[:-1].repeat(counts)

    def place(number: int) -> Place:
        k = int(firsts.searchsorted(number, "right")) - 1
        return places[k](number - int(firsts[k]))

    data = b"".join([part.data for part in parts])
    starts = np.concatenate([part.starts for part in parts]) + shifts
    ends = np.concatenate([part.ends for part in parts]) + shifts
    return Frames(data, starts, ends, np.arange(firsts[-1]), place)

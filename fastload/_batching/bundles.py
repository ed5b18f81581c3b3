"""Bundles: consecutive steps that are read as one, and whose result is then cut into batches.

Setting up a read, and checking each file that it touches, costs more than a small batch's records.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from fastload._batching.readahead import Fetched
from fastload._core.rows import RowSource
from fastload._core.schedule import Step
from fastload._views import Packed

# A bundle has no more steps than this, and reads about this many bytes from each packed source, or
# else in all. With the fields that are added to those, it is never larger than the last.
MOST_STEPS = 32
BUNDLE_SIZE = 2 << 20
LARGEST_BUNDLE = 16 << 20


def most_steps(source: RowSource, batch_size: int, batch_bytes: int) -> int:
    packed = [each for each in source.lineage() if isinstance(each, Packed)]
    if not packed:
        return min(max(1, BUNDLE_SIZE // batch_bytes), MOST_STEPS)
    read = batch_size * max(1, *(each.read_size() for each in packed))
    steps = min(len(packed) * BUNDLE_SIZE // read, LARGEST_BUNDLE // batch_bytes)
    return min(max(1, steps), MOST_STEPS)


def bundled(steps: Iterable[Fetched], most: int, at_once: int = 1) -> Iterator[list[Fetched]]:
    """Bundles start with one step, and double each time that `at_once` of them have been given.

    So the first batch doesn't wait for others, and even a short epoch has work for every thread.
    """
    bundle: list[Fetched] = []
    length, given = 1, 0
    try:
        for step in steps:
            if bundle and not _continues(bundle[-1], step):
                yield bundle
                bundle = []
            bundle.append(step)
            if len(bundle) == length:
                yield bundle
                bundle = []
                given += 1
                if given >= at_once:
                    length, given = min(2 * length, most), 0
    except Exception:
        # The batches that lie before a fault come first.
        if bundle:
            yield bundle
        raise
    if bundle:
        yield bundle


def _continues(last: Fetched, fetched: Fetched) -> bool:
    (before, prefetched), (step, also_held) = last, fetched
    if step.filler is not None or prefetched != also_held:
        return False
    if isinstance(before.rows, range) and isinstance(step.rows, range):
        return before.rows.stop == step.rows.start
    return not isinstance(before.rows, range) and not isinstance(step.rows, range)


def batches_of(bundle: list[Fetched], make: Callable[[Fetched], Any]) -> Iterable[tuple[Step, Any]]:
    """Each step of the bundle, with what `make` gives for it."""
    return zip([step for step, _ in bundle], _made(bundle, make), strict=True)


def _made(bundle: list[Fetched], make: Callable[[Fetched], Any]) -> Iterable[Any]:
    if len(bundle) == 1:
        return [make(bundle[0])]
    (position, first, *_), prefetched = bundle[0]
    parts: list[Any] = [step.rows for step, _ in bundle]
    rows = range(first.start, parts[-1].stop) if isinstance(first, range) else np.concatenate(parts)
    cuts = list(accumulate(map(len, parts), initial=0))
    try:
        whole = make((Step(position, rows, None, cuts=cuts), prefetched))
    except Exception:
        # The error belongs to one batch, and is raised when that one is asked for.
        return map(make, bundle)
    slices = [slice(*each) for each in pairwise(cuts)]
    if not isinstance(whole, dict):
        return _cut(whole, slices)
    columns = [_cut(column, slices) for column in whole.values()]
    return [dict(zip(whole, batch, strict=True)) for batch in zip(*columns, strict=True)]


def _cut(column: Any, slices: list[slice]) -> list[Any]:
    """A padded column may have been cut already, since each batch has its own width."""
    return column if isinstance(column, list) else [column[each] for each in slices]

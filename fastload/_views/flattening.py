"""Targets whose first two axes are seen as one, for views that make each record of many values."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np

from fastload._core.rows import Targets
from fastload._core.schema import Name


@contextmanager
def flattened(
    targets: Targets, names: Iterable[Name], contiguous: bool = True
) -> Iterator[Targets]:
    """Not every `out` allows such a view. One that doesn't is filled by way of a copy."""
    flat, copies = {}, {}
    for name in names:
        target = targets[name]
        count, size, *shape = target.shape
        axes_join = target.strides[0] == size * target.strides[1]
        if not (target.flags.carray if contiguous else axes_join):
            target = copies[name] = np.array(target, order="C")
        flat[name] = target.reshape(count * size, *shape)
    yield flat
    for name, target in copies.items():
        targets[name][...] = target

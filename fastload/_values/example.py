"""`Example` and `Feature`: the schema of a TFRecord file's messages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastload._values.arrays import as_dtype, whole_number
from fastload._values.exact import fitted
from fastload._values.ragged import as_strings


@dataclass(frozen=True, init=False, repr=False)
class Feature:
    """One key of an `Example`.

    Parameters
    ----------
    dtype
        A numeric dtype, or `bytes`.
    shape
        `()` for exactly one value. It may start with `None`, for any number.
    default
        What stands in where the key is absent.
    raw
        Whether the key holds one bytes value, which is viewed as an array of that dtype and shape.

    Examples
    --------
    >>> fl.Feature("int64", (None,))
    Feature('int64', (None,))
    """

    dtype: Any
    shape: tuple[int | None, ...]
    default: Any
    raw: bool

    def __init__(
        self,
        dtype: DTypeLike,
        shape: int | Sequence[int | None] | None = (),
        *,
        default: ArrayLike | None = None,
        raw: bool = False,
    ) -> None:
        dtype = bytes if isinstance(dtype, str) and dtype in ("bytes", "string") else dtype
        lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        variable = lengths[:1] == (None,)
        if None in lengths[1:] or -1 in lengths:
            raise ValueError(f"a shape has lengths, the first of which may be None; not {shape!r}")
        fixed = lengths[1:] if variable else lengths
        item = tuple(whole_number("a feature's length", n, 1) for n in fixed)
        if dtype is bytes:
            if raw or len(lengths) > 1:
                raise ValueError("a bytes feature has at most one axis, and can't be raw")
        else:
            dtype = as_dtype(dtype)
            if not (dtype.itemsize and not dtype.shape if raw else dtype.kind in "biuf"):
                raise ValueError(f"a feature's dtype is a number type or bytes, not {dtype}")
        shape = (None, *item) if variable else item
        default = None if default is None else _default(default, dtype, item, variable, raw)
        vars(self).update(dtype=dtype, shape=shape, default=default, raw=bool(raw))

    def __repr__(self) -> str:
        parts = ["bytes" if self.dtype is bytes else repr(str(self.dtype))]
        parts += [repr(self.shape)] if self.shape else []
        parts += [] if self.default is None else [f"default={self.default!r}"]
        parts += ["raw=True"] if self.raw else []
        return f"Feature({', '.join(parts)})"


def _default(value: Any, dtype: Any, item: tuple[int, ...], variable: bool, raw: bool) -> Any:
    """Check a default, and return it as a scalar or a flat tuple, which compare simply."""
    if dtype is bytes:
        single = not isinstance(value, list | tuple)
        strings = as_strings([value] if single else value).tolist()
        if not (single or variable or len(strings) == (item or (1,))[0]):
            raise ValueError(f"a default of {len(strings)} strings doesn't fit the shape {item}")
        return strings[0] if single else tuple(strings)
    given = np.frombuffer(value, dtype) if raw and isinstance(value, bytes) else np.asarray(value)
    if given.dtype.kind not in "biuf":
        raise ValueError(f"the default {value!r} is not a number")
    fitted("the default", given.tolist(), dtype)
    if given.ndim and (given.size % np.prod(item) if variable else given.size != np.prod(item)):
        raise ValueError(f"a default of {given.size} values doesn't fit the shape {item}")
    return tuple(given.ravel().tolist()) if given.ndim else given.item()


@dataclass(frozen=True, init=False)
class Example:
    """The features to read from `tf.train.Example` records, for `format=`.

    Parameters
    ----------
    features
        The features, by key.
    lists
        The feature lists of a `SequenceExample`; each `Feature` describes one step.

    Examples
    --------
    >>> fl.save("pairs.tfrecord", {"label": np.array([3, 4])})
    >>> fl.load("pairs.tfrecord", format=fl.Example({"weight": fl.Feature("f4", default=1)}))
    {'weight': array([1., 1.], dtype=float32)}
    """

    features: dict[str, Feature]
    lists: dict[str, Feature]

    def __init__(
        self,
        features: Mapping[str, Feature] | None = None,
        *,
        lists: Mapping[str, Feature] | None = None,
    ) -> None:
        features, lists = dict(features or {}), dict(lists or {})
        for name, feature in [*features.items(), *lists.items()]:
            if not isinstance(name, str) or not isinstance(feature, Feature):
                raise ValueError(f"an Example maps names to Features, unlike {name!r}: {feature!r}")
        if both := features.keys() & lists.keys():
            raise ValueError(f"{min(both)!r} is both a feature and a list; read them one at a time")
        if not features and not lists:
            raise ValueError("an Example needs at least one feature")
        vars(self).update(features=features, lists=lists)

    def __hash__(self) -> int:
        return hash((frozenset(self.features.items()), frozenset(self.lists.items())))

"""Decoding `tf.train.Example` and `SequenceExample` payloads. These are their protobuf fields:

    Example          1: Features
    SequenceExample  1: Features    2: FeatureLists
    Features         1: repeated (1: key, 2: Feature)
    FeatureLists     1: repeated (1: key, 2: FeatureList)
    FeatureList      1: repeated Feature, one for each step
    Feature          one of 1: bytes, 2: float, 3: int64; each a list with its values in field 1

Encodings follow protobuf: packed and unpacked runs are joined, the last of a repeated key wins, and
unknown fields are skipped. Declared features follow `tf.io.parse_example`.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from fastload._core.schema import Column, Name
from fastload._formats.format import WrongGuess
from fastload._formats.tfrecord import tensor_proto
from fastload._formats.tfrecord.writer import (
    BYTES,
    INT64,
    STORED,
    key_of,
    kind_of,
    serialised_default,
)
from fastload._kernels.example import Parser
from fastload._kernels.survey import survey
from fastload._tables.shards import Cells, Frames, Problems
from fastload._values.arrays import BYTE, DType, native
from fastload._values.example import Example, Feature
from fastload._values.ragged import outermost_row

KIND_NAMES = ("nothing", "bytes", "float", "int64")
# As `Problem` in features.pxd.
MALFORMED, MISSING, WRONG_KIND, WRONG_COUNT, WRONG_SIZE = range(1, 6)


class _Wanted(NamedTuple):
    """One column, as example.pyx wants it."""

    key: bytes
    default: bytes
    is_list: bool
    kind: int
    raw: bool
    fixed: bool
    counted: bool
    in_place: bool
    varints: bool
    unit: int
    item_size: int


class _FeaturePlan(NamedTuple):
    wanted: _Wanted
    column: Column
    stored: DType


def _plan(name: str, feature: Feature, is_list: bool) -> _FeaturePlan:
    # Defaults that compare equal may differ, as 0.0 and -0.0 do, so they stay out of the cache.
    plan = _keyless_plan if feature.default is None else _keyless_plan.__wrapped__
    wanted, column, stored = plan(feature, is_list)
    return _FeaturePlan(_Wanted(key_of(name), *wanted[1:]), column, stored)


@lru_cache(maxsize=64)
def _keyless_plan(feature: Feature, is_list: bool) -> _FeaturePlan:
    kind = kind_of(feature)
    fixed = None not in feature.shape
    shape = tuple(length for length in feature.shape if length is not None)
    if feature.dtype is bytes:
        stored = BYTE
        counted = bool(feature.shape)
        size = 0
        unit = prod(shape)
        column = Column(BYTE, (), 1 + _ragged_axes(is_list, counted), is_bytes=True)
    else:
        stored = feature.dtype if feature.raw else STORED[kind]
        counted = not fixed
        size = prod(shape) * stored.itemsize
        unit = size if kind == BYTES else prod(shape)
        column = Column(native(feature.dtype), shape, _ragged_axes(is_list, counted))
    default = serialised_default(feature)
    # A default isn't in the payloads, so there would be nothing there to point at.
    in_place = kind == BYTES and not counted and not default
    # Lists of integers stay packed until they can be decoded straight into the result.
    varints = kind == INT64 and (is_list or counted or unit > 1)
    wanted = _Wanted(
        b"", default, is_list, kind, feature.raw, fixed, counted, in_place, varints, unit, size
    )
    return _FeaturePlan(wanted, column, stored)


def _ragged_axes(is_list: bool, counted: bool) -> int:
    """One for a list's steps, and one for values whose number varies."""
    return [is_list, counted].count(True)


class ExampleDecoder:
    """With `guessed`, any record that doesn't fit raises `WrongGuess`, as does a new key."""

    def __init__(
        self, example: Example, names: Sequence[Name] | None = None, guessed: bool = False
    ) -> None:
        self.example, self.guessed = example, guessed
        features = example.features | example.lists
        self.names = [str(name) for name in names or features]
        self.closed = guessed and len(self.names) == len(features)
        plans = {name: _plan(name, features[name], name in example.lists) for name in self.names}
        self.wanted = tuple(plans[name].wanted for name in self.names)
        self.stored: dict[Name, DType] = {name: plan.stored for name, plan in plans.items()}
        self.columns: dict[Name, Column] = {name: plan.column for name, plan in plans.items()}
        self.raw = [k for k, each in enumerate(self.wanted) if each.raw]
        # Other protobuf messages lack every feature, and then only a required one objects.
        self.all_optional = guessed and not any(w.fixed and not w.is_list for w in self.wanted)

    @property
    def key(self) -> str:
        return repr(self.wanted)

    def select(self, names: Sequence[Name]) -> "ExampleDecoder":
        same = list(names) == self.names
        return self if same else ExampleDecoder(self.example, names, self.guessed)

    def decode(self, payloads: Frames) -> tuple[list[Cells], Problems]:
        parser = Parser(self.wanted, self.closed)
        cells, failed = parser.decode(payloads.data, payloads.starts, payloads.ends)
        for k in self.raw:
            if failed or (self.wanted[k].counted and tensor_proto.START.match(cells[k][0])):
                self._refuse_tensor(k, payloads)
        if not failed:
            if self.all_optional and _has_other_messages(payloads, cells):
                raise WrongGuess
            return cells, []
        if self.guessed:
            raise WrongGuess
        return cells, [(int(payloads.ids[i]), self._explain(*problem)) for i, *problem in failed]

    def _refuse_tensor(self, column: int, payloads: Frames) -> None:
        """Raise if a raw feature's first value has a TensorProto around it."""
        name, is_list = self.names[column], self.wanted[column].is_list
        parser = Parser((_plan(name, Feature(bytes, (None,)), is_list).wanted,), False)
        (cells, *_), failed = parser.decode(payloads.data, payloads.starts, payloads.ends)
        data, (*levels, ends), *_ = cells
        if len(ends) > 1 and tensor_proto.is_one(memoryview(data)[: ends[1]]):
            good = np.delete(payloads.ids, [problem[0] for problem in failed])
            raise payloads.location(int(good[outermost_row(levels, 0)])).error(
                f"feature {name!r} was written by tf.io.serialize_tensor, so its bytes are a "
                "TensorProto and not a raw array. Read it with Feature(bytes); docs/tfrecord.md "
                "shows the way from there to the array."
            )

    def _explain(self, problem: int, column: int, kind: int, count: int) -> str:
        malformed = 'is not valid protobuf. format="tfrecord-raw" gives the payloads as they are.'
        if column < 0:
            return f"the Example {malformed}"
        name, wanted = self.names[column], self.wanted[column]
        feature: Any = (self.example.lists if wanted.is_list else self.example.features)[name]
        found = {
            MALFORMED: malformed,
            MISSING: "is missing. Check its name against open(path).schema, or give it a default.",
            WRONG_KIND: f"holds {KIND_NAMES[kind]} values, not {KIND_NAMES[wanted.kind]} ones.",
            WRONG_COUNT: f"has {count:,} values, which doesn't fit {feature}.",
            WRONG_SIZE: f"has {count:,} bytes, which doesn't fit {feature}.",
        }[problem]
        what = "feature list" if wanted.is_list else "feature"
        return f"{what} {name!r} {found}"


def _has_other_messages(payloads: Frames, cells: list[Any]) -> bool:
    """Whether any record that gave only empty rows is no Example."""
    empty = np.ones(len(payloads.ids), bool)
    for _, (offsets, *_), *_ in cells:
        empty &= offsets[1:] == offsets[:-1]
        if not empty.any():
            return False
    return survey(payloads.data, payloads.starts[empty], payloads.ends[empty])[2] > 0

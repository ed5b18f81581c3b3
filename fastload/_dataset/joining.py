"""Datasets that are made of several: `concat` and `mix`."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import TypeVar

from fastload import _views as views
from fastload._core.damage import DamagePolicy
from fastload._core.rows import RowSource
from fastload._core.schema import spell
from fastload._dataset.base import BaseDataset
from fastload._values.arrays import whole_number
from fastload._views.arguments import checked_seed, exact_phases

D = TypeVar("D", bound=BaseDataset)


def joinable(datasets: Iterable[D]) -> list[D]:
    """Check a user's list. A pickle's is spared, since earlier releases joined any classes."""
    is_list = isinstance(datasets, Iterable) and not isinstance(datasets, BaseDataset)
    members = list(datasets) if is_list else []
    if not members or not all(isinstance(each, BaseDataset) for each in members):
        raise ValueError("datasets must be a list of at least one Dataset, such as `open` returns")
    found = [views.classes_of(each._source) for each in members]
    labelled = [(k, classes) for k, classes in enumerate(found) if classes]
    for (j, ours), (k, theirs) in pairwise(labelled):
        for label, (one, other) in enumerate(zip_longest(ours, theirs)):
            if one != other:
                raise ValueError(
                    f"the datasets' classes differ: label {label} is {one!r} in dataset {j}, but "
                    f"{other!r} in dataset {k}. Open each with the same classes=, which lists "
                    "the classes of them all."
                )
    return members


def concat_of(members: list[D], signature: str | None = None) -> D:
    """Nested joins are flattened, but states rely on the `signature` that they had when nested."""
    sources = _under_one_schema(members)
    if any(each._call[0] == "concat" for each in members):
        signature = signature or views.Concat(sources).signature()
        members = [part for each in members for part in _concatenated_parts(each)]
        name = next(iter(sources[0].schema))
        sources = [each._named(name) for each in members]
    return _view_of_several(members, views.Concat(sources, signature), "concat", signature)


def _concatenated_parts(dataset: D) -> list[D]:
    name, arguments = dataset._call
    return arguments[0] if name == "concat" else [dataset]


def mix_of(members: list[D], weights: object, length: int | None, shuffle: bool, seed: int) -> D:
    sources = _under_one_schema(members)
    counts = [source.index() for source in sources]
    seed = checked_seed(seed)
    phases = exact_phases(weights, counts)
    length = sum(counts) if length is None else whole_number("length", length)
    if length >= 2**63:
        raise ValueError(f"length must be less than 2**63, not {length:,}")
    if shuffle not in (True, False):
        raise ValueError(f"shuffle is True or False, not {shuffle!r}")
    mix = views.Mix(sources, phases, length, seed if shuffle else None)
    kept = dict(phases) if len(phases) > 1 else phases[0].weights
    return _view_of_several(members, mix, "mix", kept, length, bool(shuffle), seed)


def _under_one_schema(members: list[D]) -> list[RowSource]:
    """The records of datasets that are to be joined. Bare columns take the first one's name."""
    first = members[0]
    sources = [each._named(next(iter(first._source.schema))) for each in members]
    for k, (each, source) in enumerate(zip(members, sources, strict=True)):
        if (each._bare, source.schema) != (first._bare, sources[0].schema):
            odd, wanted = (spell(one._named(None).schema) for one in (each, first))
            raise ValueError(
                f"dataset {k} holds {odd}, but dataset 0 holds {wanted}. Datasets that are joined "
                "must agree; open them with fields= and convert= so that they do, or use rename."
            )
    return sources


def _view_of_several(members: list[D], source: RowSource, call: str, *arguments: object) -> D:
    view = members[0]._view(source, call)
    view._call = (call, ([each._lasting() for each in members], *arguments))
    if any(each._format != view._format for each in members):
        view._format = None
    # What is done to the joined records may skip only if every member asked for that.
    if not all(each._settings.damage.skips for each in members):
        view._settings = replace(view._settings, damage=DamagePolicy.RAISE)
    return view

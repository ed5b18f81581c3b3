"""Working out the `rename` that would make a checkpoint's names a model's, for an error to give.

Only changes that can't pair the wrong tensors are proposed: a prefix, and TensorFlow's words for a
layer norm's weights. Equal shapes prove nothing, since a layer has many tensors of one shape.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

# A longer list of names to leave out is no help to a reader.
MOST_AFFIXES = 8


class Proposal(NamedTuple):
    """Python's text for a new name, and the name that it gives each stored one."""

    expression: str
    names: dict[str, str]

    def then(self, expression: str, change: Callable[[str], str]) -> "Proposal":
        return Proposal(expression, {old: change(new) for old, new in self.names.items()})

    def matches(self, wanted: Collection[str]) -> int:
        return sum(name in wanted for name in self.names.values())


def propose(stored: Collection[str], wanted: Collection[str]) -> tuple[str | None, set[str]]:
    """The text of a `rename`, if one would help, and the wanted names that it would fill."""
    best = Proposal("name", {name: name for name in stored})
    best = _best_of(best, _prefix_changes(best, wanted), wanted)
    modern = best.then(
        f"{best.expression}.replace('.gamma', '.weight').replace('.beta', '.bias')",
        lambda name: name.replace(".gamma", ".weight").replace(".beta", ".bias"),
    )
    best = _best_of(best, [modern], wanted)

    kept = {old: new for old, new in best.names.items() if new in wanted}
    spare = [name for name in stored if name not in kept]
    expression = best.expression
    if kept and spare and (test := _test_for(spare, kept)):
        expression = f"None if {test} else {expression}"
    return None if expression == "name" else f"lambda name: {expression}", set(kept.values())


def _best_of(current: Proposal, others: Iterable[Proposal], wanted: Collection[str]) -> Proposal:
    """Two that do equally well, as a teacher's and a student's prefix do, leave the choice open."""
    ranked = sorted([current, *others], key=lambda each: -each.matches(wanted))
    if len(ranked) > 1 and ranked[0].matches(wanted) == ranked[1].matches(wanted):
        return current
    return ranked[0]


def _prefix_changes(plain: Proposal, wanted: Collection[str]) -> list[Proposal]:
    def removing(prefix: str) -> Proposal:
        return plain.then(f"name.removeprefix({prefix!r})", lambda name: name.removeprefix(prefix))

    def adding(prefix: str) -> Proposal:
        return plain.then(f"{prefix!r} + name", lambda name: prefix + name)

    return [*map(removing, _common_prefixes(plain.names)), *map(adding, _common_prefixes(wanted))]


def _common_prefixes(names: Iterable[str]) -> list[str]:
    counts = Counter(prefix for name in names for prefix in _prefixes(name)[:-1])
    return [prefix for prefix, _ in counts.most_common(MOST_AFFIXES)]


def _prefixes(name: str) -> list[str]:
    """From the shortest to the whole name. A file's names may be of any length, hence the bound."""
    return [*(name[: k + 1] for k, mark in enumerate(name[:200]) if mark == "."), name]


def _suffixes(name: str) -> list[str]:
    return [prefix[::-1] for prefix in _prefixes(name[::-1])]


def _test_for(spare: list[str], kept: Collection[str]) -> str | None:
    """The shortest test of `name` that holds for the spare names, and for no kept one."""
    tests = [f"name in {tuple(spare)!r}"] if len(spare) <= MOST_AFFIXES else []
    for method, affixes_of in ("startswith", _prefixes), ("endswith", _suffixes):
        taken = {affix for name in kept for affix in affixes_of(name)}
        shortest = {next((a for a in affixes_of(name) if a not in taken), name) for name in spare}
        affixes = tuple(sorted(shortest))
        if len(affixes) > MOST_AFFIXES or any(getattr(name, method)(affixes) for name in kept):
            continue
        tests.append(f"name.{method}({affixes[0] if len(affixes) == 1 else affixes!r})")
    return min((test for test in tests if len(test) < 1000), key=len, default=None)

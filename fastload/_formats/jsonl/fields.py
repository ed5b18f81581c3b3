"""The fields that a survey's tree stands for, and what can keep one from being read."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fastload._core.fill import Fill, null_problem
from fastload._core.schema import TEXT, Column, label
from fastload._core.source import ByteSource, Location
from fastload._formats.jsonl.lines import error_at, line_of
from fastload._formats.jsonl.problems import NOT_UTF8
from fastload._formats.jsonl.survey import JsonSurveyor, SurveyNode, in_file, in_order

FLOATS = {"float", "NaN", "Infinity"}
# The kinds that one field may mix.
TYPES = {
    "a boolean": {"boolean"},
    "a number": {"integer", "wide integer", "huge integer", *FLOATS},
    "a string": {"string"},
    "a list": {"list"},
    "an object": {"object"},
}
DTYPES = {"boolean": np.dtype(bool), "integer": np.dtype(np.int64)}
LEAVE_OUT = "Leave the field out with fields=."

# The keys that lead to a value, with None for each list on the way.
Path = tuple[str | None, ...]
# The record that shows it, what it is, and the other record that it is about, if there is one.
TypeProblem = tuple[list[int], str, list[int] | None]


def name_of(path: Path) -> str:
    return ".".join(key for key in path if key is not None)


class JsonField(NamedTuple):
    path: Path
    nodes: tuple[SurveyNode, ...]  # one for each step of the path
    # What its values are read as. A field of "null" has none, and one of "object" has no column.
    kind: str

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def column(self) -> Column:
        lists = self.path.count(None)
        if self.kind == "string":
            return TEXT._replace(depth=lists + 1)
        return Column(DTYPES.get(self.kind, np.dtype(np.float64)), (), lists)

    def may_be_null(self, step: int, fill: Fill) -> bool:
        """Whether a null at this step of the path can be replaced. NaN can't stand for a list."""
        is_float = self.column.dtype.kind == "f" and None not in self.path[step + 1 :]
        return is_float or fill.of(self.name) is not None

    def clash(self) -> TypeProblem | None:
        for step, node in enumerate(self.nodes):
            firsts = {what: _first(node, kinds) for what, kinds in TYPES.items()}
            met = sorted((in_order(first), what) for what, first in firsts.items() if first)
            if len(met) > 1:
                (_, earlier), (_, later), *_ = met
                owner = label(name_of(self.path[: step + 1]))
                return firsts[later], f"{owner} has {later} here, but {earlier}", firsts[earlier]
        return None

    def first_null(self, steps: Sequence[int]) -> tuple[list[int], str] | None:
        found = [
            (first, kind)
            for step in steps
            for kind, first in self.nodes[step]["kinds"].items()
            if kind in ("null", "missing")
        ]
        return min(found, key=lambda each: in_order(each[0]), default=None)


def _fields(
    node: SurveyNode, path: Path, nodes: tuple[SurveyNode, ...], fill: Fill
) -> Iterator[JsonField]:
    for key, each in node["keys"].items():
        yield from _fields(each, (*path, key), (*nodes, each), fill)
    if item := node["item"]:
        yield from _fields(item, (*path, None), (*nodes, item), fill)
    elif path and not node["keys"]:
        yield JsonField(path, nodes, _kind(node, isinstance(fill.of(name_of(path)), bytes)))


def _kind(node: SurveyNode, has_text_fill: bool) -> str:
    kinds = node["kinds"].keys()
    if kinds & TYPES["a number"]:
        return "float" if kinds & FLOATS else "integer"
    for kind in ("string", "boolean", "object"):
        if kind in kinds:
            return kind
    return "string" if has_text_fill else "null"


class JsonFields:
    """The fields of some files, given each file's tree. A file without records has None."""

    def __init__(
        self, sources: Sequence[ByteSource], trees: Sequence[SurveyNode | None], fill: Fill
    ):
        self.sources, self.trees = sources, trees
        total = None
        for file, tree in enumerate(trees):
            total = JsonSurveyor().merge(total, in_file(tree, file), sources[file])
        found = list(_fields(total, (), (), fill)) if total else []
        self.empty_objects: list[JsonField] = []
        # A name has several fields only if their types clash, or if a key has a dot.
        self.by_name: dict[str, list[JsonField]] = {}
        for field in found:
            if field.kind == "object" and not field.clash():
                self.empty_objects.append(field)
            else:
                self.by_name.setdefault(field.name, []).append(field)

    def has_bad_text(self) -> bool:
        return any("not UTF-8" in each[0].nodes[-1]["kinds"] for each in self.by_name.values())

    def has_one_type(self, name: str) -> bool:
        return self._type_problem(name) is None

    def check(self, name: str, fill: Fill, skip: bool) -> None:
        """Raise if the survey shows that some record can't give this field."""
        field = self.by_name[name][0]
        if found := self._type_problem(name):
            first, problem, other = found
            location = self._location(first)
            if other:
                problem += f" {self._where(self._location(other), location)}"
            raise error_at(location, f"{problem}. {LEAVE_OUT}")
        if not skip and (first := field.nodes[-1]["kinds"].get("not UTF-8", [])):
            raise error_at(self._location(first), f"{label(name)} {NOT_UTF8}")
        if not fill.names(name):
            self._require_in_every_file(field)
        unfilled = [step for step in range(len(field.path)) if not field.may_be_null(step, fill)]
        if null := field.first_null(unfilled):
            first, kind = null
            reason = "a key is missing, so " if kind == "missing" else ""
            raise error_at(self._location(first), reason + null_problem(name))

    def _type_problem(self, name: str) -> TypeProblem | None:
        field, *twins = self.by_name[name]
        if clash := field.clash():
            return clash
        leaf = field.nodes[-1]
        if twins:
            problem = f"two fields would be named {name!r}, since a key has a dot in it"
            # Only the item of lists that are all empty has no kind.
            kinds = twins[0].nodes[-1]["kinds"] or twins[0].nodes[-2]["kinds"]
            return min((kinds[k] for k in kinds if k != "missing"), key=in_order), problem, None
        if first := _first(leaf, {"huge integer"}):
            return first, f"{label(name)} has an integer that int64 can't hold", None
        if field.kind == "float" and (first := _first(leaf, {"wide integer"})):
            problem = f"{label(name)} has an integer here that float64 would round, and a float"
            return first, problem, _first(leaf, FLOATS)
        return None

    def _require_in_every_file(self, field: JsonField) -> None:
        if not any("missing" in node["kinds"] for node in field.nodes):
            return
        for source, tree in zip(self.sources, self.trees, strict=True):
            if _lacks(tree, field.path):
                raise source.error(
                    f"no record of this file has {label(field.name)}, though other files do. Does "
                    f"the glob match too much? fill={{{field.name!r}: 0}} allows that. {LEAVE_OUT}"
                )

    def _location(self, first: list[int]) -> Location:
        record, offset, file = first
        return Location(self.sources[file], record, offset)

    def _where(self, location: Location, seen_from: Location) -> str:
        file = (
            ""
            if location.source is seen_from.source
            else f" of {location.source.path or 'another'}"
        )
        return f"on line {line_of(location)}{file}"


def _first(node: SurveyNode, kinds: set[str]) -> list[int]:
    """The first record with any of these kinds, or an empty list."""
    firsts = [first for kind, first in node["kinds"].items() if kind in kinds]
    return min(firsts, key=in_order, default=[])


def _lacks(node: SurveyNode | None, path: Path) -> bool:
    """Whether a file has objects that a key of this path belongs in, and none of them has it."""
    for key in path:
        if node is None:
            return False
        if key is not None and key not in node["keys"]:
            return "object" in node["kinds"]
        node = node["item"] if key is None else node["keys"][key]
    return False

"""Decoding JSON records into the columns of their fields."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from fastload._core.fill import Fill
from fastload._core.options import Settings
from fastload._core.schema import Name, Schema, label, selects
from fastload._formats.fields import Wanted
from fastload._formats.format import WrongGuess
from fastload._formats.jsonl.fields import JsonField, JsonFields, Path, name_of
from fastload._formats.jsonl.problems import BAD_TEXT, NOT_UTF8, Failure, malformed, walked
from fastload._formats.jsonl.survey import KINDS, encoded
from fastload._kernels.json_records import JsonParser
from fastload._tables.cutting import without
from fastload._tables.shards import Cells, Frames, Problems
from fastload._values.lazy import lazy


class NodePlan(NamedTuple):
    """One node of the tree that json_records.pyx follows."""

    parent: int
    key: bytes | None
    kind: int
    is_closed: bool
    may_be_null: bool
    may_be_missing: bool
    fill: bytes


ANY_RECORD = NodePlan(-1, None, KINDS.index("object"), False, False, False, b"")


class Guess(NamedTuple):
    """The fields are those of the first records. Whatever would change them is a `WrongGuess`."""

    wanted: Wanted
    # Whether there are several files. Only a survey can tell if one lacks a field altogether.
    has_shards: bool


class JsonDecoder:
    """Until `names` are selected it only serves to check records, and lets any null pass."""

    def __init__(
        self,
        fields: JsonFields,
        settings: Settings,
        guess: Guess | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        self.fields, self.settings, self.guess, self.names = fields, settings, guess, names
        self.fill = Fill(0) if names is None else settings.fill
        self.columns: Schema = {
            name: fields.by_name[name][0].column for name in names or fields.by_name
        }
        self.stored = {name: column.dtype for name, column in self.columns.items()}

    @property
    def key(self) -> str:
        return repr(self.plans)

    def select(self, names: Sequence[Name]) -> "JsonDecoder":
        chosen = [str(name) for name in names]
        for name in chosen:
            self.fields.check(name, self.settings.fill, self.settings.damage.skips)
            self._fill_of(self.fields.by_name[name][0], self.settings.fill)
        return JsonDecoder(self.fields, self.settings, self.guess, chosen)

    @lazy
    def _decoded(self) -> list[JsonField]:
        names = self.names or filter(self.fields.has_one_type, self.fields.by_name)
        return [self.fields.by_name[name][0] for name in names]

    @lazy
    def _followed(self) -> list[JsonField]:
        """A guess has to watch objects that are empty so far, since they may gain keys."""
        empty = [field for field in self.fields.empty_objects if self._is_closed(field.path)]
        return self._decoded + empty

    @lazy
    def _numbers(self) -> dict[Path, int]:
        """The number of each node, which is higher than its parent's."""
        paths = [field.path[:end] for field in self._followed for end in range(len(field.path) + 1)]
        return {path: number for number, path in enumerate(dict.fromkeys([(), *paths]))}

    @lazy
    def _routes(self) -> list[tuple[list[int], int]]:
        """For each column: the nodes of its lists and then of its values, and a value's size."""
        routes = []
        for field in self._decoded:
            lists = [field.path[:end] for end, key in enumerate(field.path) if key is None]
            nodes = [self._numbers[path] for path in [*lists, field.path]]
            routes.append((nodes, field.column.dtype.itemsize))
        return routes

    @lazy
    def plans(self) -> tuple[NodePlan, ...]:
        by_path: dict[Path, NodePlan] = {(): ANY_RECORD._replace(is_closed=self._is_closed(()))}
        for field in self._followed:
            for depth in range(len(field.path)):
                path, plan = field.path[: depth + 1], self._plan(field, depth)
                # Every field that lies within a list or object has to allow for its being null.
                other = by_path.get(path, plan)
                by_path[path] = plan._replace(
                    may_be_null=plan.may_be_null and other.may_be_null,
                    may_be_missing=plan.may_be_missing and other.may_be_missing,
                )
        return tuple(by_path.values())

    def _plan(self, field: JsonField, depth: int) -> NodePlan:
        path, inner = field.path[: depth + 1], field.path[depth + 1 :]
        kind = field.kind
        if inner:
            kind = "list" if inner[0] is None else "object"
        fill = self._fill_of(field, self.fill)
        may_be_null = field.kind == "object" or (
            fill is not None and field.may_be_null(depth, self.fill)
        )
        needs_survey = self.guess and self.guess.has_shards and not self.fill.names(field.name)
        return NodePlan(
            parent=self._numbers[path[:-1]],
            key=None if path[-1] is None else encoded(path[-1]),
            kind=KINDS.index(kind),
            is_closed=self._is_closed(path),
            may_be_null=may_be_null,
            may_be_missing=may_be_null and not needs_survey,
            fill=b"" if inner else fill or b"",
        )

    def _is_closed(self, path: Path) -> bool:
        """Whether a new key here would be a wanted field that the guess lacks."""
        return self.guess is not None and selects(self.guess.wanted, name_of(path))

    def _fill_of(self, field: JsonField, fill: Fill) -> bytes | None:
        """The bytes that replace a null value, if any do."""
        if field.kind == "string":
            text = fill.of(field.name)
            return text if isinstance(text, bytes) else b""
        try:
            number = fill.number(field.name, field.column.dtype)
        except ValueError:
            # One number for all fields needn't suit those that have no nulls.
            if field.first_null(range(len(field.path))):
                raise
            return None
        return None if number is None else number.tobytes()

    def decode(self, records: Frames) -> tuple[list[Cells], Problems]:
        make = partial(JsonParser, self.plans, bool(self.guess), min(self.settings.limit, 1 << 62))
        parser, failures = walked(make, records)
        problems = []
        if failures:
            if self.guess:
                raise WrongGuess
            problems = [(int(records.ids[f[0]]), self._explain(records, f)) for f in failures]
            parser, _ = walked(make, without(records, problems))
        gathered = parser.gathered()
        cells = []
        for route, size in self._routes:
            levels = [offsets for node in route if (offsets := gathered[node][1]) is not None]
            values = gathered[route[-1]][0]
            cells.append(Cells(values, levels, 0, memoryview(values).nbytes // size))
        return cells, problems

    def _explain(self, records: Frames, failure: Failure) -> str:
        k, problem, _, node = failure
        # A record that doesn't fit may well be malformed further on.
        record = records.select(slice(k, k + 1))
        for syntax in walked(partial(JsonParser, (ANY_RECORD,), False, 0), record)[1]:
            return malformed(record, syntax)
        field = label(name_of(list(self._numbers)[node]))
        if problem == BAD_TEXT:
            return f"{field} {NOT_UTF8}"
        return f"{field} has changed its type since the file was indexed."

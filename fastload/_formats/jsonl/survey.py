"""Learning which kinds of values JSON records hold, and where each is first met."""

from collections.abc import Collection
from functools import partial
from typing import TypedDict

from fastload._core.source import ByteSource
from fastload._formats.jsonl.lines import error_at
from fastload._formats.jsonl.problems import TOO_DEEP, TOO_MANY, malformed, walked
from fastload._kernels.json_records import FIELD_LIMIT, JsonSurvey
from fastload._tables.shards import Frames
from fastload._values.errors import FormatError, LimitError

# As `Kind` in json_tokens.pxd.
KINDS = (
    *("null", "boolean", "integer", "wide integer", "huge integer", "float", "NaN", "Infinity"),
    *("string", "list", "object", "no value", "not UTF-8", "missing"),
)


class SurveyNode(TypedDict):
    """What was found in one place of the records. It is JSON, since it is cached."""

    # For each kind, the number and offset of the first record with it; in a table, also its file.
    kinds: dict[str, list[int]]
    # The nodes of an object's keys, and that of a list's items.
    keys: dict[str, "SurveyNode"]
    item: "SurveyNode | None"


class TooManyFields(Exception):
    """Its argument is the file in which the limit was passed."""


def encoded(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


class JsonSurveyor:
    """It looks only at the top-level `keys`, if they are given. A malformed record is an error."""

    def __init__(self, keys: Collection[str] | None = None) -> None:
        self.keys = None if keys is None else sorted(map(encoded, keys))
        self.key = repr(self.keys)

    def look(self, records: Frames) -> SurveyNode | None:
        if not len(records.ids):
            return None
        survey, failures = walked(partial(JsonSurvey, self.keys), records)
        for failure in failures[:1]:
            location = records.location(int(records.ids[failure[0]]))
            if failure[1] == TOO_MANY:
                raise TooManyFields(location.source)
            kind = LimitError if failure[1] == TOO_DEEP else FormatError
            raise error_at(location, malformed(records, failure), kind)
        nodes: list[SurveyNode] = []
        for parent, key, firsts in survey.tree():
            kinds = {
                KINDS[k]: [*records.location(int(records.ids[i]))[1:]] for k, i in firsts.items()
            }
            node = SurveyNode(kinds=kinds, keys={}, item=None)
            if key is not None and kinds.keys() != {"missing"}:
                nodes[parent]["keys"][key.decode(errors="surrogateescape")] = node
            elif key is None and nodes:
                nodes[parent]["item"] = node
            nodes.append(node)
        return nodes[0]

    def merge(
        self, earlier: SurveyNode | None, later: SurveyNode | None, source: ByteSource
    ) -> SurveyNode | None:
        tree = _merged(earlier, later)
        if tree and _size(tree) - 1 > FIELD_LIMIT:
            raise TooManyFields(source)
        return tree


def in_file(node: SurveyNode | None, file: int) -> SurveyNode | None:
    """A copy of a file's tree, to be merged with those of other files."""
    return node and _in_file(node, file)


def _in_file(node: SurveyNode, file: int) -> SurveyNode:
    return SurveyNode(
        kinds={kind: [*first, file] for kind, first in node["kinds"].items()},
        keys={key: _in_file(each, file) for key, each in node["keys"].items()},
        item=in_file(node["item"], file),
    )


def _merged(earlier: SurveyNode | None, later: SurveyNode | None) -> SurveyNode | None:
    """This uses up both trees."""
    if earlier is None or later is None:
        return earlier or later
    _note_missing(earlier, later)
    _note_missing(later, earlier)
    for key, node in later["keys"].items():
        earlier["keys"][key] = _merged(earlier["keys"].get(key), node) or node
    earlier["item"] = _merged(earlier["item"], later["item"])
    earlier["kinds"] = later["kinds"] | earlier["kinds"]
    return earlier


def _note_missing(node: SurveyNode, other: SurveyNode) -> None:
    """The keys that only `node` has are missing from the first object of `other`."""
    if first := other["kinds"].get("object"):
        for key in node["keys"].keys() - other["keys"].keys():
            kinds = node["keys"][key]["kinds"]
            kinds["missing"] = min(kinds.get("missing", first), first, key=in_order)


def in_order(first: list[int]) -> list[int]:
    """Sorts by file, and then by offset."""
    return first[::-1]


def _size(node: SurveyNode) -> int:
    item = node["item"]
    return 1 + sum(map(_size, node["keys"].values())) + (_size(item) if item else 0)

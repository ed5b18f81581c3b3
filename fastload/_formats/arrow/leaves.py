"""From an Arrow schema to fields: each number or string inside a column is a leaf, and one field.

Hugging Face's `datasets` adds to the schema, under the key "huggingface", what Arrow's types don't
say: the names of classes, which bytes are images, and which lists have one length.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from fastload._core.fill import Fill
from fastload._core.schema import Column, Name, expanded, label, require_known
from fastload._core.source import ByteSource
from fastload._formats.fields import Wanted
from fastload._values.arrays import BYTE, DType
from fastload._values.extras import pyarrow

DEEPEST = 32
BOOL, INT32, INT64 = np.dtype(bool), np.dtype("<i4"), np.dtype("<i8")


class Kind(Enum):
    STRUCT = auto()
    LIST = auto()  # divided by offsets
    FIXED = auto()  # a list of one size, with no offsets
    VIEW = auto()  # strings that are each a length and a pointer
    DICTIONARY = auto()
    NUMBER = auto()
    BOOL = auto()
    NULL = auto()


class Node(NamedTuple):
    """One of the arrays on the way from a column to a leaf. A string's bytes are a last one."""

    kind: Kind
    # Of its offsets, indexes or values, as they are stored.
    dtype: DType = BYTE
    # For a list: the length that every one has.
    size: int | None = None
    # For a struct: the member that leads on. A map's go by number, as writers name them freely.
    member: str | int = ""
    is_string: bool = False
    # Whether a list is an axis of the column's items, and so not ragged.
    is_axis: bool = False

    @property
    def is_list(self) -> bool:
        return self.kind in (Kind.LIST, Kind.FIXED, Kind.VIEW)


class Leaf(NamedTuple):
    name: str
    # The column's name, and then those of struct members.
    path: tuple[str, ...]
    nodes: tuple[Node, ...] = ()
    column: Column = Column(BYTE)
    classes: tuple[str, ...] | None = None
    is_image: bool = False
    # Whether it is the bytes of a struct of `bytes` and `path`.
    is_media: bool = False
    # Why it can't be read.
    problem: str | None = None

    @property
    def is_absent(self) -> bool:
        """Whether the file holds nothing of it, so that every record is null."""
        return self.nodes[0].kind is Kind.NULL


def leaves_of(schema: Any) -> dict[str, Leaf]:
    features = _features(schema)
    leaves: dict[str, Leaf] = {}
    for field in schema:
        for leaf in _leaves(field.type, features.get(field.name), Leaf(field.name, (field.name,))):
            if leaf.name in leaves or schema.get_field_index(field.name) < 0:
                leaf = leaf._replace(problem="shares its name with another")
            leaves[leaf.name] = leaf
    return leaves


def _features(schema: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _leaves(type: Any, feature: Any, leaf: Leaf) -> Iterator[Leaf]:
    """The leaves inside an Arrow type, each of which continues `leaf`."""
    types = pyarrow().types
    if getattr(type, "extension_name", None) == "arrow.fixed_shape_tensor":
        yield _tensor(type, leaf)
        return
    type = getattr(type, "storage_type", type)
    feature = _as_dict(feature)
    if len(leaf.nodes) > DEEPEST:
        yield leaf._replace(problem=f"is nested more than {DEEPEST} deep")
    elif getattr(type, "list_size", 0) < 0 or (
        types.is_fixed_size_binary(type) and type.bit_width < 0
    ):
        yield leaf._replace(problem="has a negative size, so the file is damaged")
    elif types.is_dictionary(type):
        node = Node(Kind.DICTIONARY, _number_dtype(type.index_type) or BYTE)
        yield from _leaves(type.value_type, feature, _extended(leaf, node))
    elif types.is_map(type):
        for number, name in enumerate(["key", "value"]):
            entry = Node(Kind.LIST, INT32), Node(Kind.STRUCT, member=number)
            inner = type.item_type if number else type.key_type
            yield from _leaves(inner, None, _member(_extended(leaf, *entry), name))
    elif types.is_struct(type):
        yield from _members(type, feature, leaf)
    elif types.is_fixed_size_list(type):
        node = Node(Kind.FIXED, size=type.list_size)
        yield from _leaves(type.value_type, _list_feature(feature)[1], _extended(leaf, node))
    elif types.is_list(type) or types.is_large_list(type):
        size, inner = _list_feature(feature)
        node = Node(Kind.LIST, INT32 if types.is_list(type) else INT64, size)
        yield from _leaves(type.value_type, inner, _extended(leaf, node))
    else:
        yield _last(type, feature, leaf)


def _extended(leaf: Leaf, *nodes: Node) -> Leaf:
    return leaf._replace(nodes=leaf.nodes + nodes)


def _member(leaf: Leaf, name: str) -> Leaf:
    return leaf._replace(name=f"{leaf.name}.{name}", path=(*leaf.path, name))


def _as_dict(feature: Any) -> dict[str, Any]:
    if isinstance(feature, list) and feature:
        return {"_type": "List", "feature": feature[0]}
    return feature if isinstance(feature, dict) else {}


def _list_feature(feature: dict[str, Any]) -> tuple[int | None, Any]:
    """The length that a list is declared to have, if any, and the feature of its items."""
    length, inner = feature.get("length"), feature.get("feature")
    if isinstance(shape := feature.get("shape"), list) and shape:
        length, inner = shape[0], {"shape": shape[1:]}
    return length if isinstance(length, int) and 0 <= length < 2**31 else None, inner


def _members(type: Any, feature: dict[str, Any], leaf: Leaf) -> Iterator[Leaf]:
    names = [field.name for field in type]
    if sorted(names) == ["bytes", "path"] and _string_node(type.field("bytes").type):
        is_image = feature.get("_type") == "Image"
        media = leaf._replace(path=(*leaf.path, "bytes"), is_image=is_image, is_media=True)
        yield _last(
            type.field("bytes").type, {}, _extended(media, Node(Kind.STRUCT, member="bytes"))
        )
        return
    if len(set(names)) < len(names):
        yield leaf._replace(problem="has two members of one name")
        return
    for field in type:
        own = feature.get(field.name)
        if feature.get("_type") == "Sequence":  # of a dict, which is stored as a dict of lists
            own = feature | {"feature": _as_dict(feature.get("feature")).get(field.name)}
        member = _member(_extended(leaf, Node(Kind.STRUCT, member=field.name)), field.name)
        yield from _leaves(field.type, own, member)


def _tensor(type: Any, leaf: Leaf) -> Leaf:
    order = type.permutation or []
    if order != sorted(order):
        return leaf._replace(problem="holds tensors whose axes are permuted")
    leaf = _last(
        type.value_type, {}, _extended(leaf, Node(Kind.FIXED, size=type.storage_type.list_size))
    )
    if leaf.problem or not leaf.column.shape:
        return leaf
    return leaf._replace(column=leaf.column._replace(shape=(*leaf.column.shape[:-1], *type.shape)))


def _string_node(type: Any) -> Node | None:
    if pyarrow().types.is_fixed_size_binary(type):
        return Node(Kind.FIXED, size=type.byte_width, is_string=True)
    layouts = {
        "binary": Node(Kind.LIST, INT32, is_string=True),
        "large_binary": Node(Kind.LIST, INT64, is_string=True),
        "binary_view": Node(Kind.VIEW, np.dtype("V16"), is_string=True),
    }
    return layouts.get(str(type).replace("string", "binary"))


def _number_dtype(type: Any) -> DType | None:
    types = pyarrow().types
    if types.is_timestamp(type) or types.is_duration(type):
        return np.dtype(f"{'M8' if types.is_timestamp(type) else 'm8'}[{type.unit}]")
    if types.is_date(type):
        return np.dtype("M8[D]" if types.is_date32(type) else "M8[ms]")
    if types.is_floating(type):
        return np.dtype(f"f{type.byte_width}")
    return np.dtype(str(type)) if types.is_integer(type) or types.is_boolean(type) else None


def _last(type: Any, feature: dict[str, Any], leaf: Leaf) -> Leaf:
    """The leaf that ends in this type."""
    types = pyarrow().types
    if string := _string_node(type):
        nodes = (*leaf.nodes, string, Node(Kind.NUMBER))
        depth = sum(node.is_list for node in nodes)
        return leaf._replace(
            nodes=nodes, column=Column(BYTE, (), depth, True, "string" in str(type))
        )
    if types.is_null(type):
        return _extended(leaf, Node(Kind.NULL))._replace(problem="has only nulls, and so no type")
    dtype = _number_dtype(type)
    if dtype is None:
        return leaf._replace(problem=f"has the type {type}, which fastload doesn't read")
    nodes = (*leaf.nodes, Node(Kind.BOOL if dtype == BOOL else Kind.NUMBER, _stored(type, dtype)))
    ragged = [k for k, node in enumerate(nodes) if node.is_list and node.size is None]
    first_axis = max(ragged, default=-1) + 1
    nodes = tuple(n._replace(is_axis=n.is_list and k >= first_axis) for k, n in enumerate(nodes))
    shape = tuple(node.size or 0 for node in nodes if node.is_axis)
    column = Column(dtype, shape, sum(node.is_list for node in nodes) - len(shape))
    names = feature.get("names") if feature.get("_type") == "ClassLabel" else None
    classes = tuple(map(str, names)) if isinstance(names, list) else None
    return leaf._replace(nodes=nodes, column=column, classes=classes)


def _stored(type: Any, dtype: DType) -> DType:
    return INT32 if pyarrow().types.is_date32(type) else dtype


def classes_of(leaves: Mapping[Any, Leaf]) -> list[str] | None:
    """The names of the classes: those of the field "label", or those that all labels agree on."""
    labels = {leaf.name: leaf.classes for leaf in leaves.values() if leaf.classes is not None}
    found = {labels["label"]} if "label" in labels else set(labels.values())
    return list(found.pop()) if len(found) == 1 else None


def matched(
    schemas: Sequence[Any], sources: Sequence[ByteSource], wanted: Wanted, fill: Fill
) -> list[dict[str, Leaf]]:
    """The selected leaves of each file, by name. Neighbours with equal schemas share one dict."""
    files: list[tuple[ByteSource, dict[str, Leaf]]] = []
    numbers = []
    for k, schema in enumerate(schemas):
        if k == 0 or not schema.equals(schemas[k - 1], check_metadata=True):
            files.append((sources[k], leaves_of(schema)))
        numbers.append(len(files) - 1)
    # For each name, the first leaf that has a type, and its file.
    models: dict[str, tuple[ByteSource, Leaf]] = {}
    for source, leaves in files:
        for name, leaf in leaves.items():
            if name not in models or (models[name][1].problem and not leaf.problem):
                models[name] = source, leaf
    fill.check(models)
    names = _selected(models, wanted)
    chosen = [
        {name: _like(*models[name], source, leaves.get(name), fill) for name in names}
        for source, leaves in files
    ]
    return [chosen[number] for number in numbers]


def _selected(known: Mapping[Any, Any], wanted: Wanted) -> list[str]:
    names: list[Name] = expanded(wanted or (), known)
    unknown = [name for name in names if not isinstance(name, str) or name not in known]
    require_known("fields", unknown, [name for name in known if not known[name][1].problem])
    return [name for name in known if wanted is None or name in names]


def _like(
    first: ByteSource, model: Leaf, source: ByteSource, leaf: Leaf | None, fill: Fill
) -> Leaf:
    """One file's leaf, which has to fit the model that the file `first` gave."""
    field, other = label(model.name), first.path or "another file"
    if model.problem:
        raise first.error(f"{field} {model.problem}. Leave it out, with fields=.")
    if leaf is None:
        if not fill.names(model.name):
            raise source.error(
                f"it lacks {field}, which {other} has. Leave that out with fields=, or say what "
                f"stands in for it, as in fill={{{model.name!r}: 0}}."
            )
        leaf = model._replace(nodes=(Node(Kind.NULL),))
    if leaf.nodes and leaf.nodes[-1].kind is Kind.NULL and (completed := _completed(leaf, model)):
        return completed
    if leaf.problem:
        raise source.error(f"{field} {leaf.problem}. Leave it out, with fields=.")
    if leaf.classes != model.classes:
        raise source.error(f"the classes of {field} differ from those in {other}.")
    return leaf


def _completed(leaf: Leaf, model: Leaf) -> Leaf | None:
    """A leaf that ends in Arrow's null type, with the rest of its type taken from `model`."""
    own = [node for node in leaf.nodes if node.is_list]
    lists = [k for k, node in enumerate(model.nodes) if node.is_list and not node.is_string]
    if len(own) > len(lists) or any(model.nodes[k].size is not None for k in lists[: len(own)]):
        return None
    rest = model.nodes[lists[len(own) - 1] + 1 :] if own else model.nodes
    return model._replace(nodes=leaf.nodes + rest)

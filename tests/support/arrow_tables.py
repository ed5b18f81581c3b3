"""Random Arrow tables, and what their fields should hold, worked out from Python values."""

import io

import numpy as np
import pyarrow as pa
from pyarrow import types

SCALARS = [
    pa.int8(), pa.uint16(), pa.int64(), pa.uint64(), pa.float32(), pa.bool_(), pa.string(),
    pa.large_string(), pa.string_view(), pa.binary(), pa.binary_view(), pa.binary(3),
    pa.dictionary(pa.int16(), pa.string()),
]  # fmt: skip


def random_type(rng, depth=3):
    choice = rng.integers(8) if depth else 7
    if choice > 4:
        return SCALARS[rng.integers(len(SCALARS))]
    inner = random_type(rng, depth - 1)
    if choice == 4:
        return pa.struct({"a": inner, "b": random_type(rng, depth - 1)})
    kinds = pa.list_(inner), pa.large_list(inner), pa.list_(inner, 2), pa.map_(pa.string(), inner)
    return kinds[choice]


def is_list(kind):
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def random_value(rng, kind, nulls):
    if rng.random() < nulls:
        return None
    if types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls) for field in kind}
    if types.is_map(kind):
        return [(f"k{k}", random_value(rng, kind.item_type, nulls)) for k in range(rng.integers(3))]
    if is_list(kind):
        count = getattr(kind, "list_size", rng.integers(4))
        return [random_value(rng, kind.value_type, nulls) for _ in range(count)]
    if "string" in str(kind):
        return "".join(rng.choice(list("aé日"), rng.integers(12)))
    if "binary" in str(kind):
        return rng.bytes(3 if types.is_fixed_size_binary(kind) else rng.integers(30))
    return bool(rng.integers(2)) if types.is_boolean(kind) else int(rng.integers(100))


def random_table(rng, rows, nulls):
    kinds = {f"c{k}": random_type(rng) for k in range(3)}
    values = {k: [random_value(rng, kinds[k], nulls) for _ in range(rows)] for k in kinds}
    return pa.table(values, pa.schema(kinds))


def leaves(kind, values, name):
    """Each field of these values, as `fill=0` gives it."""
    if types.is_struct(kind):
        for field in kind:
            members = [(value or {}).get(field.name) for value in values]
            yield from leaves(field.type, members, f"{name}.{field.name}")
    elif types.is_map(kind):
        entry = pa.struct({"key": kind.key_type, "value": kind.item_type})
        entries = [[{"key": k, "value": v} for k, v in value or []] for value in values]
        yield from leaves(pa.list_(entry), entries, name)
    elif is_list(kind):
        lists = [value or [None] * getattr(kind, "list_size", 0) for value in values]
        edges = np.cumsum([0, *map(len, lists)])
        for field, items in leaves(
            kind.value_type, [item for each in lists for item in each], name
        ):
            yield field, [items[edges[k] : edges[k + 1]] for k in range(len(lists))]
    else:
        empty = "" if "string" in str(kind) else b"" if "binary" in str(kind) else 0
        yield name, [empty if value is None else value for value in values]


def expected(table):
    columns = table.to_pydict()
    return dict(pair for f in table.schema for pair in leaves(f.type, columns[f.name], f.name))


def as_lists(columns):
    return {name: column.tolist() for name, column in columns.items()}


def ipc(table, kind="stream", rows=None, **options):
    """The bytes of a stream or a file, in batches of so many rows."""
    file, options = io.BytesIO(), pa.ipc.IpcWriteOptions(**options)
    with getattr(pa.ipc, f"new_{kind}")(file, table.schema, options=options) as writer:
        writer.write_table(table, rows)
    return file.getvalue()

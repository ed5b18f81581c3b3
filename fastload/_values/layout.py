"""`Layout`: a user's description of a home-made record."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastload._values.arrays import DType, as_dtype, members_of, whole_number

Lengths = int | str | Sequence[int | str]
FieldList = Sequence[tuple[str, DTypeLike] | tuple[str, DTypeLike, Lengths]]


class Member(NamedTuple):
    name: str | None
    dtype: DType
    shape: tuple[Any, ...]  # each a length, or the name of the member that holds it
    alignment: int
    offset: int  # meaningless after a member of variable size

    @property
    def sized_by(self) -> list[str]:
        return [length for length in self.shape if isinstance(length, str)]

    @property
    def unit(self) -> int:
        """The size in bytes when each variable length is 1."""
        return self.dtype.itemsize * prod(n for n in self.shape if not isinstance(n, str))


class Struct(NamedTuple):
    members: tuple[Member, ...]
    size: int  # meaningless if a member has a variable size
    alignment: int = 1

    @property
    def variable(self) -> bool:
        return any(member.sized_by for member in self.members)


@dataclass(frozen=True, init=False, repr=False)
class Layout:
    """Describes your own records, for `format=`.

    Parameters
    ----------
    fields
        A list of `(name, dtype)` or `(name, dtype, shape)`, a structured dtype, or a plain dtype
        for a file of one unnamed array. A length in a shape may be the name of an earlier integer
        field, which makes the column a `Ragged`.
    header
        Such a list too, or a number of bytes to skip.
    count
        The header's field that holds the number of records.
    align
        Whether to pad as a C compiler does.

    Examples
    --------
    >>> layout = fl.Layout([("n", "u1"), ("values", "u1", ("n",))])
    >>> fl.load(bytes([2, 7, 8, 1, 9]), format=layout)["values"].tolist()
    [[7, 8], [9]]
    """

    _record: Struct
    _header: Struct
    _count: str | None

    def __init__(
        self,
        fields: FieldList | DTypeLike,
        *,
        header: int | FieldList | DTypeLike | None = 0,
        count: str | None = None,
        align: bool = False,
    ) -> None:
        record = struct_of(fields, align)
        if header is None or hasattr(header, "__index__"):
            head = Struct((), whole_number("header", header or 0))
        else:
            head = struct_of(header, align)
        if not record.size:
            raise ValueError("a Layout's record needs at least one byte")
        if head.variable:
            raise ValueError("a Layout's header must have a fixed size")
        if count is not None and not _gives_size(head.members, count):
            raise ValueError(f"count={count!r} must name an integer field of the header")
        vars(self).update(_record=record, _header=head, _count=count)

    def __getstate__(self) -> dict[str, Any]:
        """Plain tuples, which name no private class."""
        structs = {"_record": self._record, "_header": self._header}
        return vars(self) | {key: ([*map(tuple, s.members)], *s[1:]) for key, s in structs.items()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        for key in ("_record", "_header"):
            members, *rest = state[key]
            vars(self)[key] = Struct(tuple(map(Member._make, members)), *rest)

    def __repr__(self) -> str:
        parts = [_spell(self._record)]
        if self._header.size:
            parts.append(f"header={_spell(self._header)}")
        if self._count:
            parts.append(f"count={self._count!r}")
        if self._record.alignment > 1:
            parts.append("align=True")
        return f"Layout({', '.join(parts)})"


def struct_of(fields: Any, align: bool) -> Struct:
    if isinstance(fields, list):
        return _lay_out(fields, align)
    dtype = as_dtype(fields)
    if not dtype.names:
        return Struct((Member(None, dtype.base, dtype.shape, 1, 0),), dtype.itemsize)
    if align and not dtype.isalignedstruct:
        return _lay_out([(name, dtype[name]) for name in dtype.names], align)
    members = [Member(name, each.base, each.shape, 1, at) for name, each, at in members_of(dtype)]
    return Struct(tuple(members), dtype.itemsize)


def _lay_out(fields: list[Any], align: bool) -> Struct:
    members: list[Member] = []
    end = 0
    for field in fields:
        if not (isinstance(field, tuple | list) and len(field) in (2, 3)):
            raise ValueError(f"a field is (name, dtype) or (name, dtype, shape), not {field!r}")
        name, dtype = field[0], as_dtype(field[1])
        if not isinstance(name, str) or not name or any(m.name == name for m in members):
            raise ValueError(f"each field needs a name of its own, which {name!r} is not")
        if not dtype.base.itemsize:
            raise ValueError(f"field {name!r} has a dtype with no size")
        if align and dtype.names and isinstance(field[1], list):
            dtype = np.dtype(field[1], align=True)
        shape = field[2] if len(field) == 3 else ()
        shape = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
        shape = tuple(_length(name, length, members) for length in shape) + dtype.shape
        alignment = dtype.alignment if align else 1
        members.append(Member(name, dtype.base, shape, alignment, end + -end % alignment))
        end = members[-1].offset + members[-1].unit
    alignment = max((member.alignment for member in members), default=1)
    return Struct(tuple(members), end + -end % alignment, alignment)


def _length(field: str, length: Any, earlier: list[Member]) -> int | str:
    if not isinstance(length, str):
        return whole_number(f"a length of field {field!r}", length)
    if not _gives_size(earlier, length):
        raise ValueError(f"{length!r}, which sizes {field!r}, must be an earlier integer field")
    return length


def _gives_size(members: list[Member] | tuple[Member, ...], name: str) -> bool:
    return any(m.name == name and m.dtype.kind in "iu" and not m.shape for m in members)


def _spell(struct: Struct) -> str:
    fields = [(m.name, m.dtype.str, m.shape)[: 3 if m.shape else 2] for m in struct.members]
    if fields and fields[0][0] is None:
        return repr(fields[0][1:] if struct.members[0].shape else fields[0][1])
    return repr(fields or struct.size)

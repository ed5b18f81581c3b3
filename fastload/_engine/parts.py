"""Cutting a fixed-size record into the parts that a route moves."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from fastload._engine.descriptions import Field, Record
from fastload._engine.recipes import Output, swap_width
from fastload._kernels.route import Recipe, Route
from fastload._values.arrays import Array, DType, Shape, c_strides, members_of, native
from fastload._values.runs import Part

# No read needs more of a record than this. A huge one is read in tiles, on several threads.
WIDEST_SPAN = 4 << 20
# The output number of a part that is only checked.
GUARD = -1


class Piece(NamedTuple):
    part: Part
    output: int
    # The `getfield` steps from the output's array to a member of its structured dtype.
    path: tuple[tuple[DType, int], ...] = ()


class Span(NamedTuple):
    """Pieces of a record that lie close enough together to share a read."""

    pieces: list[Piece]
    stride: int
    extent: int

    def route(self, targets: Sequence[Array], used: bool = False) -> Route:
        parts, arrays = [], []
        for part, output, path in self.pieces:
            array = None if output == GUARD else targets[output]
            for dtype, offset in path:
                assert array is not None
                array = array.getfield(dtype, offset)
            parts.append(part)
            arrays.append(array)
        return Route(parts, arrays, self.stride, used)


def spans_of(record: Record, outputs: Sequence[Output]) -> list[Span]:
    fields = {field.name: field for field in record.fields}
    pieces = []
    for number, output in enumerate(outputs):
        pieces += _pieces(fields[output.field], output, number)
    if record.guard:
        field, value = record.guard.field, record.guard.value
        recipe = Recipe(field.dtype, native(field.dtype), swap_width(field.dtype))
        recipe.require(value, value, False)
        pieces.append(_piece(field, recipe, GUARD))
    extent = max([record.size, *map(reach, record.fields)])
    if extent <= WIDEST_SPAN:
        return [Span([piece for piece, _ in pieces], record.stride, extent)] if pieces else []
    return _grouped(pieces, record.stride)


def item_span(output: Output, stored: DType) -> Span:
    """The span for items that follow each other with no gap."""
    span: Span | None = output.item_spans.get(stored)
    if span is None:
        shape = output.column.shape
        field = Field(None, stored, shape, 0, c_strides(shape, stored.itemsize))
        size = stored.itemsize * prod(shape)
        pieces = [piece for piece, _ in _pieces(field, output, 0)]
        span = output.item_spans[stored] = Span(pieces, size, size)
    return span


def reach(field: Field) -> int:
    """The bytes from a field's first element to the end of its last."""
    return _reach(field.shape, field.strides, field.dtype.itemsize)


def _reach(shape: Shape, strides: Shape, itemsize: int) -> int:
    return itemsize + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


def _piece(
    field: Field, recipe: Recipe, output: int, path: tuple[tuple[DType, int], ...] = ()
) -> tuple[Piece, int]:
    corner = (0,) * len(field.shape)
    part = Part(recipe, field.offset, field.shape, field.strides, field.shape, corner)
    return Piece(part, output, path), field.dtype.itemsize


def _pieces(
    field: Field, output: Output, number: int, path: tuple[tuple[DType, int], ...] = ()
) -> list[tuple[Piece, int]]:
    """A field's pieces, with their item sizes. Only a struct that needs swapping has several."""
    dtype = field.dtype
    if 0 in field.shape or not dtype.itemsize:
        return []
    if not dtype.names or native(dtype) == dtype:
        recipe = Recipe(dtype, native(dtype), swap_width(dtype)) if path else output.recipe(dtype)
        return [_piece(field, recipe, number, path)]
    pieces = []
    for member, offset in _members(dtype):
        strides = field.strides + c_strides(member.shape, member.base.itemsize)
        inner = Field(None, member.base, field.shape + member.shape, field.offset + offset, strides)
        pieces += _pieces(inner, output, number, (*path, (member.newbyteorder("="), offset)))
    return pieces


def _members(struct: DType) -> Iterator[tuple[DType, int]]:
    """A struct's members, and the padding between them, so that no byte is left unset."""
    members = [(member, offset) for _, member, offset in members_of(struct)]
    end = 0
    for member, offset in [*sorted(members, key=lambda m: m[1]), (np.dtype("V0"), struct.itemsize)]:
        yield np.dtype(f"V{max(0, offset - end)}"), end
        yield member, offset
        end = max(end, offset + member.itemsize)


def _tiles(part: Part, itemsize: int) -> Iterator[Part]:
    """Split a part along its slowest axes until each tile can be read at once."""
    axes = [axis for axis, length in enumerate(part.shape) if length > 1]
    extent = _reach(part.shape, part.strides, itemsize)
    if extent <= WIDEST_SPAN or not axes:
        yield part
        return
    axis = max(axes, key=lambda axis: part.strides[axis])
    length, stride = part.shape[axis], part.strides[axis]
    step = max(1, (WIDEST_SPAN - extent) // stride + length)
    for start in range(0, length, step):
        shape, corner = list(part.shape), list(part.corner)
        shape[axis], corner[axis] = min(step, length - start), corner[axis] + start
        offset = part.offset + start * stride
        tile = part._replace(offset=offset, shape=tuple(shape), corner=tuple(corner))
        yield from _tiles(tile, itemsize)


def _grouped(pieces: list[tuple[Piece, int]], stride: int) -> list[Span]:
    tiles = [
        (tile.offset, _reach(tile.shape, tile.strides, itemsize), piece._replace(part=tile))
        for piece, itemsize in pieces
        for tile in _tiles(piece.part, itemsize)
    ]
    spans: list[Span] = []
    first = 0
    for offset, extent, piece in sorted(tiles, key=lambda tile: tile[0]):
        if spans and offset + extent - first <= WIDEST_SPAN:
            spans[-1].pieces.append(piece)
            spans[-1] = spans[-1]._replace(extent=max(spans[-1].extent, offset + extent - first))
        else:
            first = offset
            spans.append(Span([piece], stride, extent))
    return spans

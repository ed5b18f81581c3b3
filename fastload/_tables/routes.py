"""Cutting a fixed-size record into parts, and those into routes for the gather kernel."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np

from fastload._core.conversion import Output, swap_width
from fastload._kernels.route import Recipe, Route
from fastload._tables.shards import Field, Record
from fastload._values.arrays import DType, Shape, c_strides, members_of, native
from fastload._values.runs import Part

# No route needs more of a record than this. A huge one is read in tiles, on several threads.
WIDEST_ROUTE = 4 << 20

# A part, and the size of its stored items.
Sized = tuple[Part, int]


def routes_of(record: Record, outputs: Sequence[Output], gap: int = WIDEST_ROUTE) -> list[Route]:
    """The routes that fill `outputs`. None of them reads across more than `gap` unwanted bytes."""
    fields = {field.name: field for field in record.fields}
    parts = [part for output in outputs for part in _parts(fields[output.field], output)]
    if record.guard:
        field, value = record.guard.field, record.guard.value
        recipe = Recipe(field.dtype, native(field.dtype), swap_width(field.dtype))
        recipe.require(value, value, False)
        part, size = _part(field, recipe, None, -1)
        parts.append((part._replace(kept=False), size))
    if not parts:
        return []
    route = Route([part for part, _ in parts], record.stride)
    return [route] if route.extent <= min(gap, WIDEST_ROUTE) else _tiled(parts, record.stride, gap)


def item_route(output: Output, stored: DType) -> Route:
    """The route for items that follow each other with no gap, into the array called None."""
    shape = output.column.shape
    field = Field(None, stored, shape, 0, c_strides(shape, stored.itemsize))
    parts = [part._replace(name=None) for part, _ in _parts(field, output)]
    return Route(parts, stored.itemsize * prod(shape))


def _reach(shape: Shape, strides: Shape, itemsize: int) -> int:
    """The bytes from a box's first element to the end of its last."""
    return itemsize + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


def _part(field: Field, recipe: Recipe, name: str | None, member: int) -> Sized:
    _, dtype, shape, offset, strides = field
    part = Part(recipe, name, offset, shape, strides, shape, (0,) * len(shape), member)
    return part, dtype.itemsize


def _parts(field: Field, output: Output, member: int = -1) -> list[Sized]:
    """A field's parts. Only a struct that needs swapping has several."""
    dtype = field.dtype
    if 0 in field.shape or not dtype.itemsize:
        return []
    if not dtype.names or native(dtype) == dtype:
        plain = member < 0
        recipe = output.recipe(dtype) if plain else Recipe(dtype, native(dtype), swap_width(dtype))
        return [_part(field, recipe, output.name, member)]
    parts = []
    for each, offset in _members(dtype):
        strides = field.strides + c_strides(each.shape, each.base.itemsize)
        inner = Field(None, each.base, field.shape + each.shape, field.offset + offset, strides)
        parts += _parts(inner, output, max(0, member) + offset)
    return parts


def _members(struct: DType) -> Iterator[tuple[DType, int]]:
    """A struct's members, and the padding between them, so that no byte is left unset."""
    members = [(member, offset) for _, member, offset in members_of(struct)]
    end = 0
    for member, offset in [*sorted(members, key=lambda m: m[1]), (np.dtype("V0"), struct.itemsize)]:
        yield np.dtype(f"V{max(0, offset - end)}"), end
        yield member, offset
        end = max(end, offset + member.itemsize)


def _tiles(part: Part, itemsize: int, gap: int) -> Iterator[Part]:
    """Split a part along its slowest axes until each tile can be read at once."""
    axes = [axis for axis, length in enumerate(part.shape) if length > 1]
    extent = _reach(part.shape, part.strides, itemsize)
    # What lies between the elements along each axis, once those of the faster axes are counted.
    reach, widest = itemsize, 0
    for axis in sorted(axes, key=lambda axis: part.strides[axis]):
        widest = max(widest, part.strides[axis] - reach)
        reach += (part.shape[axis] - 1) * part.strides[axis]
    if (extent <= WIDEST_ROUTE and widest <= gap) or not axes:
        yield part
        return
    axis = max(axes, key=lambda axis: part.strides[axis])
    length, stride = part.shape[axis], part.strides[axis]
    step = 1 if widest > gap else max(1, (WIDEST_ROUTE - extent) // stride + length)
    for start in range(0, length, step):
        shape, corner = list(part.shape), list(part.corner)
        shape[axis], corner[axis] = min(step, length - start), corner[axis] + start
        offset = part.offset + start * stride
        tile = part._replace(offset=offset, shape=tuple(shape), corner=tuple(corner))
        yield from _tiles(tile, itemsize, gap)


def _tiled(parts: list[Sized], stride: int, gap: int) -> list[Route]:
    """Routes for the tiles that lie close enough together to share a read."""
    tiles = [(tile, size) for part, size in parts for tile in _tiles(part, size, gap)]
    groups: list[list[Part]] = []
    reached = 0
    for tile, size in sorted(tiles, key=lambda each: each[0].offset):
        end = tile.offset + _reach(tile.shape, tile.strides, size)
        if not groups or end - groups[-1][0].offset > WIDEST_ROUTE or tile.offset - reached > gap:
            groups.append([])
        reached = max(reached, end)
        groups[-1].append(tile)
    return [Route(group, stride) for group in groups]

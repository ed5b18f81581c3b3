"""What a recipe, a `convert` with an `Image`, makes of a batch: pixels, masks and boxes."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastload import Boxes, Image, Mask
from fastload._cli.images import Array, as_uint8
from fastload._cli.terminal import UsageError


class View(NamedTuple):
    record: int
    # Encoded bytes, or uint8 as HW or HWC.
    pixels: Any
    masks: tuple[Array, ...] = ()
    boxes: tuple[Array, ...] = ()


def views_of(batch: Any, recipe: Any) -> list[View]:
    """Each view of each image in the batch, record by record."""
    if not isinstance(recipe, Mapping):
        recipe = dict.fromkeys(batch if isinstance(batch, dict) else [None], recipe)
    if not isinstance(batch, dict):
        batch = dict.fromkeys(recipe, batch)
    names = [name for name in batch if isinstance(recipe.get(name), Image)]
    if not names:
        raise UsageError("--recipe must name an Image, or a dict by field that has one")
    views = []
    for name in names:
        image = recipe[name]
        followers = [each for each in batch if getattr(recipe.get(each), "like", "") == name]
        masks = [batch[each] for each in followers if isinstance(recipe[each], Mask)]
        boxes = [batch[each] for each in followers if isinstance(recipe[each], Boxes)]
        pixels = _unconverted(batch[name], image)
        for record in range(len(pixels)):
            columns = [pixels, *masks, *boxes]
            rows = [column[record] if image.views else [column[record]] for column in columns]
            for picture, *rest in zip(*rows, strict=True):
                corners = tuple(np.reshape(each, (-1, 4)) for each in rest[len(masks) :])
                views.append(View(record, picture, tuple(rest[: len(masks)]), corners))
    return sorted(views, key=lambda view: view.record)


def _unconverted(images: Array, image: Image) -> Array:
    """uint8 with three channels last, as the images were before `convert`."""
    images = images if image.channels_last else np.moveaxis(images, -3, -1)
    if convert := image.convert:
        levels = (images.astype(np.float64) * convert.std + convert.mean) * convert.divide
        # The levels of a 16-bit image may go far beyond a byte.
        images = as_uint8(levels) if levels.max() > 256 else np.rint(levels.clip(0, 255))
    return np.broadcast_to(images.astype(np.uint8), (*images.shape[:-1], 3))

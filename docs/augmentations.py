"""Draws augmentations.png for images.md, and ops.png for augmentations.md.

It needs Pillow and scikit-image. The photograph is scikit-image's `data.cat`, which Stefan van der
Walt took and released under CC0.
"""

from pathlib import Path
from typing import Any

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

import fastload as fl

SIDE, GAP, HEADING, COLUMNS = 112, 6, 24, 6
CROPS: list[dict[str, Any]] = [
    {"resize": 128, "flip": True},
    {"crop": "random", "resize": 128, "flip": True},
    {"crop": "random-resized", "flip": True},
]
OPS = {
    "ColorJitter(0.4, 0.4, 0.4, 0.1)": fl.ops.ColorJitter(0.4, 0.4, 0.4, 0.1),
    "Blur()": fl.ops.Blur(),
    "RandAugment(magnitude=15)": fl.ops.RandAugment(magnitude=15),
    "Erase(p=1)": fl.ops.Erase(p=1),
}


def draw(name: str, rows: dict[str, dict[str, Any]]) -> None:
    """`rows` has a heading for each set of options."""
    copies = np.stack([skimage.data.cat()] * COLUMNS)
    size = COLUMNS * (SIDE + GAP) + GAP, len(rows) * (HEADING + SIDE + GAP)
    sheet = Image.new("RGB", size, "white")
    for row, (heading, options) in enumerate(rows.items()):
        top = row * (HEADING + SIDE + GAP)
        ImageDraw.Draw(sheet).text((GAP, top + 3), heading, "black", ImageFont.load_default(15))
        ds = fl.open(copies, convert=fl.Image(SIDE, channels_last=True, **options))
        (crops,) = ds.batches(COLUMNS, seed=0)
        for column, crop in enumerate(crops):
            sheet.paste(Image.fromarray(crop), (GAP + column * (SIDE + GAP), top + HEADING))
    # A palette keeps the file small.
    sheet.quantize(128).save(Path(__file__).with_name(name), optimize=True)


def call(options: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in options.items())
    return f"fl.Image({SIDE}, {arguments})".replace("'", '"')


draw("augmentations.png", {call(options): options for options in CROPS})
draw("ops.png", {f"fl.ops.{heading}": {"ops": [op]} for heading, op in OPS.items()})

"""Draws augmentations.png, the picture in images.md. It needs Pillow and scikit-image.

The photograph is scikit-image's `data.cat`, which Stefan van der Walt took and released under CC0.
"""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

import fastload as fl

SIDE, GAP, HEADING, COLUMNS = 112, 6, 24, 6
ROWS = [
    {"resize": 128, "flip": True},
    {"crop": "random", "resize": 128, "flip": True},
    {"crop": "random-resized", "flip": True},
]

copies = np.stack([skimage.data.cat()] * COLUMNS)
size = COLUMNS * (SIDE + GAP) + GAP, len(ROWS) * (HEADING + SIDE + GAP)
sheet = Image.new("RGB", size, "white")
for row, options in enumerate(ROWS):
    top = row * (HEADING + SIDE + GAP)
    call = ", ".join(f"{name}={value!r}" for name, value in options.items()).replace("'", '"')
    font = ImageFont.load_default(15)
    ImageDraw.Draw(sheet).text((GAP, top + 3), f"fl.Image({SIDE}, {call})", "black", font)
    ds = fl.open(copies, convert=fl.Image(SIDE, channels_last=True, **options))
    (crops,) = ds.batches(COLUMNS, seed=0)
    for column, crop in enumerate(crops):
        sheet.paste(Image.fromarray(crop), (GAP + column * (SIDE + GAP), top + HEADING))
# A palette keeps the file small.
sheet.quantize(128).save(Path(__file__).with_suffix(".png"), optimize=True)

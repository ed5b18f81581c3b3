"""Draws masks_and_boxes.png, a picture in images.md. It needs Pillow and scikit-image.

The photograph is scikit-image's `data.cat`, which Stefan van der Walt took and released under CC0.
"""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

import fastload as fl

COUNT = 12
EYES_AND_NOSE = [(135, 85, 208, 148), (292, 108, 346, 162), (230, 222, 296, 268)]

recipe = {
    "image": fl.Image(160, crop="random-resized", scale=(0.2, 1), flip=True),
    "mask": fl.Mask("image"),
    "boxes": fl.Boxes("image"),
}


def encoded(picture: Image.Image, kind: str) -> bytes:
    picture.save(file := io.BytesIO(), kind)
    return file.getvalue()


def main() -> None:
    cat = Image.fromarray(skimage.data.cat())
    mask = Image.new("L", cat.size)
    for number, box in enumerate(EYES_AND_NOSE, 1):
        ImageDraw.Draw(mask).ellipse(box, number)
    columns = {
        "image": [encoded(cat, "JPEG")] * COUNT,
        "mask": [encoded(mask, "PNG")] * COUNT,
        "boxes": fl.Ragged(np.ravel(EYES_AND_NOSE * COUNT), np.arange(COUNT + 1) * 12),
    }
    out = Path(__file__).resolve().with_suffix(".png")
    with tempfile.TemporaryDirectory() as folder:
        fl.save(path := f"{folder}/cats.tfrecord", columns)
        command = ["show", path, "--recipe", "masks_and_boxes:recipe", "--png", str(out)]
        subprocess.run([sys.executable, "-m", "fastload", *command], cwd=out.parent, check=True)
    # A palette keeps the file small.
    Image.open(out).quantize(255, Image.Quantize.FASTOCTREE).save(out, optimize=True)


if __name__ == "__main__":
    main()

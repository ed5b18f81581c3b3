"""Drawing a labelled grid of images. This is the only module that needs pillow."""

import io
import warnings
from math import ceil, sqrt
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps, UnidentifiedImageError

from fastload import FormatError, Layout, save
from fastload._cli.recipes import View
from fastload._values.pictures import NEED_PLUGIN, SIGNATURES

# Small images are enlarged to about the first size, and large ones reduced to the second.
SMALLEST, LARGEST = 96, 160
GAP, CAPTION = 12, 22
PAPER, INK, FAINT = "white", "#1a1a1a", "#8c8c8c"
# The ids of a mask take turns with these colours, and id 0 is left clear.
TINTS = [(255, 214, 0), (230, 25, 75), (0, 200, 255), (60, 200, 75), (170, 60, 255), (255, 130, 0)]
TINT_OPACITY, BOX_COLOUR = 130, "#00ff66"
FORMATS = [name for name in SIGNATURES if name not in NEED_PLUGIN]


def write(out: str, views: list[View], captions: list[str], path: str | None) -> None:
    tiles = [_tile(view, path) for view in views]
    width = max(SMALLEST, *(tile.width for tile in tiles))
    height = max(tile.height for tile in tiles)
    across = min(len(tiles), max(10 if width < LARGEST else 6, ceil(sqrt(len(tiles)))))
    step_x, step_y = width + GAP, height + CAPTION + GAP
    sheet = Image.new(
        "RGB", (across * step_x + GAP, ceil(len(tiles) / across) * step_y + GAP), PAPER
    )
    pen = ImageDraw.Draw(sheet)
    small, large = _font(11), _font(16)
    for k, tile in enumerate(tiles):
        left, top = GAP + k % across * step_x, GAP + k // across * step_y
        sheet.paste(tile, (left + (width - tile.width) // 2, top + height - tile.height), tile)
        record = views[k].record
        number = f"#{record}"
        pen.text((left, top + height + 6), number, FAINT, small)
        if record < len(captions):
            taken = pen.textlength(number, small) + 6
            caption = _cut(captions[record], width - taken, large)
            start = max(taken, (width - pen.textlength(caption, large)) // 2)
            pen.text((left + start, top + height + 2), caption, INK, large)
    # As bytes through `save`, so that the picture appears whole or not at all.
    sheet.save(encoded := io.BytesIO(), "PNG")
    save(out, np.frombuffer(encoded.getvalue(), "u1"), format=Layout("u1"), compression=None)


def _tile(view: View, path: str | None) -> Image.Image:
    picture = _decoded(view.pixels, path, view.record)
    for mask in view.masks:
        ids = np.nan_to_num(mask).astype(np.int64)
        tints = np.dstack([np.array(TINTS)[ids % len(TINTS)], np.where(ids, TINT_OPACITY, 0)])
        picture.alpha_composite(Image.fromarray(tints.astype(np.uint8)))
    width = picture.width
    tile = _fitted(picture)
    pen, last = ImageDraw.Draw(tile), np.tile(tile.size, 2) - 1
    for boxes in view.boxes:
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
        for box in np.minimum(boxes[has_area] * (tile.width / width), last):
            pen.rectangle(box.tolist(), outline=BOX_COLOUR)
    return tile


def _decoded(image: Any, path: str | None, record: int) -> Image.Image:
    if not isinstance(image, bytes):
        return Image.fromarray(np.ascontiguousarray(image)).convert("RGBA")
    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            decoded: Image.Image = Image.open(io.BytesIO(image), formats=FORMATS)
            ImageOps.exif_transpose(decoded, in_place=True)
            if decoded.mode.startswith("I"):
                # pillow would clip 16-bit grey, rather than scale it.
                decoded = Image.fromarray((np.asarray(decoded) >> 8).astype(np.uint8))
            return decoded.convert("RGBA")
    except UnidentifiedImageError:
        raise FormatError("its image is no valid picture.", path, record) from None
    except Exception as error:  # pillow's decoders raise many kinds.
        raise FormatError(f"its image can't be decoded ({error}).", path, record) from None


def _fitted(tile: Image.Image) -> Image.Image:
    if max(tile.size) > LARGEST:
        tile.thumbnail((LARGEST, LARGEST), Image.Resampling.LANCZOS)
        return tile
    # A whole factor keeps every pixel square and sharp.
    factor = min(ceil(SMALLEST / max(tile.size)), LARGEST // max(tile.size))
    return tile.resize((tile.width * factor, tile.height * factor), Image.Resampling.NEAREST)


def _font(size: int) -> Any:
    try:
        return ImageFont.load_default(size)
    except (TypeError, ImportError):  # pillow before 10.1, or one built without FreeType
        return ImageFont.load_default()


def _cut(text: str, room: float, font: Any) -> str:
    # The built-in fonts have little beyond ASCII.
    text = text.encode("ascii", "backslashreplace").decode()
    candidates = (text, *(f"{text[:keep]}..." for keep in range(len(text) - 1, 0, -1)))
    return next((each for each in candidates if font.getlength(each) <= room), "...")

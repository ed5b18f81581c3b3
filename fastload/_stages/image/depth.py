"""The values that an image stores, where Pillow would give others.

Pillow stretches fewer than 8 bits to fill a byte, and keeps only the top byte of 16-bit colour.
A tile's raw mode, such as "L;4" or "RGB;16B", says how the samples are stored.
"""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from fastload._values.arrays import Array

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

# Read in the other byte order, the top byte is the bottom one. "N" is the machine's order.
OTHER_ORDER = {"B": "L", "L": "B", "N": "B"}
# Two of TIFF's tags, and a value of the second.
BITS_TAG, PLANAR_TAG, SEPARATE_PLANES = 258, 284, 2


def greatest_level(file: "ImageFile") -> int:
    """The greatest value that a sample can have in a file that isn't loaded yet."""
    tags = getattr(file, "tag_v2", {})
    if tags.get(PLANAR_TAG) == SEPARATE_PLANES and tags.get(BITS_TAG, ())[1:2] == (16,):
        raise ValueError("Pillow misreads a TIFF that has a plane of 16 bits for each colour")
    if not file.tile:
        return 255
    decoder, *_, arguments = file.tile[0]
    if decoder in ("ppm", "ppm_plain") and file.mode != "1":
        return int(_listed(arguments)[-1])
    if bits := re.match(r"(?:L|LA|RGB[AX]?|CMYK);(2|4|16(?=[BLN]))", str(_listed(arguments)[0])):
        return (1 << int(bits[1])) - 1
    return 65535 if file.mode.startswith("I") else 255


def unstretched(samples: Array, greatest: int) -> Array:
    """The stored grey levels, of which Pillow has made `greatest` into 255 or 65,535."""
    if greatest in (255, 65535):
        return samples
    full = 255 if greatest < 255 else 65535
    stored: Array = np.rint(samples * (greatest / full)).astype(samples.dtype)
    return stored


def read_bottom_bytes(file: "ImageFile") -> bool:
    """Make a file load the bottom byte of each sample. Return whether it is grey with alpha."""
    mode = None
    for k, tile in enumerate(file.tile):
        mode, *rest = _listed(tile.args)
        if mode == "LA;16B":
            # Taken as four bytes, the bottom one of the grey is the second.
            mode = "ARGB"
        elif re.fullmatch(r"RGB[AX]?;16[BLN]", mode):
            mode = mode[:-1] + OTHER_ORDER[mode[-1]]
        else:
            raise ValueError("Pillow reads only 8 of its 16 bits, so convert must be uint8")
        file.tile[k] = tile._replace(args=(mode, *rest))
    return mode == "ARGB"


def _listed(arguments: Any) -> tuple[Any, ...]:
    return arguments if isinstance(arguments, tuple) else (arguments,)

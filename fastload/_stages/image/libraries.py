"""The libjpeg-turbo, libpng and libwebp that come with Pillow.

Pillow's own interface decodes a whole image, takes the GIL between steps, and needs about a hundred
Python calls. So the kernels call these libraries directly for ordinary images. Pillow decodes the
rest, and everything on a platform where the libraries' functions are hidden.
"""

import ctypes
import functools
import importlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastload._kernels import decoding


@functools.cache
def jpeg_library() -> decoding.JpegLibrary | None:
    """Connect the kernels to all three. Return libjpeg-turbo, or None if it can't be called."""
    try:
        import PIL  # noqa: F401
    except ImportError as error:
        raise ImportError("decoding images needs pillow: pip install pillow") from error
    # Pillow has a PNG decoder of its own, and has libpng for the sake of fonts.
    png = _addresses("_imagingft", decoding.PNG_FUNCTIONS)
    decoding.connect(png, _addresses("_webp", decoding.WEBP_FUNCTIONS))
    jpeg = _addresses("_imaging", decoding.JPEG_FUNCTIONS)
    try:
        return decoding.JpegLibrary(jpeg) if jpeg.all() else None
    except OSError:
        return None


def _addresses(module: str, functions: Sequence[str]) -> NDArray[np.uint64]:
    """Where the functions are that one of Pillow's modules is linked with, or else zeros."""
    try:
        # Looking a name up in a module also searches the libraries that it is linked with.
        library = ctypes.CDLL(importlib.import_module(f"PIL.{module}").__file__)
        found = [ctypes.cast(library[name], ctypes.c_void_p).value for name in functions]
    except (ImportError, AttributeError, OSError):
        return np.zeros(len(functions), np.uint64)
    return np.array(found, np.uint64)

from typing import Self, final

import numpy as np
from numpy.typing import NDArray

MOST_PIXELS: int
JPEG_FUNCTIONS: tuple[str, ...]
PNG_FUNCTIONS: tuple[str, ...]
WEBP_FUNCTIONS: tuple[str, ...]

@final
class JpegLibrary:
    def __new__(cls, addresses: NDArray[np.uint64]) -> Self: ...

@final
class Workspace:
    def __new__(cls, views: int) -> Self: ...

def connect(png: NDArray[np.uint64], webp: NDArray[np.uint64]) -> None: ...
def shapes_of(
    data: NDArray[np.uint8], offsets: NDArray[np.int64], upright: bool
) -> NDArray[np.int64]: ...
def orientation_of(data: bytes) -> int: ...

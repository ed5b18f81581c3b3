from typing import Literal, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

from fastload._kernels.decoding import JpegLibrary

MOST_SCANS: int
USES_AVX2: bool

_Outcome: TypeAlias = Literal[
    "undecoded", "unended", "gap", "cut", "damaged", "misfit", "pixels", "scans"
]

@final
class Painter:
    def __new__(
        cls,
        image: object,
        size: tuple[int, int],
        first_view: int,
        levels: NDArray[np.uint8],
        factors: NDArray[np.float32] | None,
        decoder: JpegLibrary | None,
    ) -> Self: ...
    def fits(self, height: int, width: int) -> bool: ...
    def draw_arrays(
        self,
        images: NDArray[np.uint8],
        target: NDArray[np.uint8],
        places: NDArray[np.int64],
        keys: NDArray[np.int64],
        seed: int,
        epoch: int,
    ) -> None: ...
    def draw_deep(
        self,
        images: NDArray[np.uint16],
        levels: NDArray[np.uint8],
        target: NDArray[np.uint8],
        places: NDArray[np.int64],
        keys: NDArray[np.int64],
        seed: int,
        epoch: int,
    ) -> None: ...
    def draw_encoded(
        self,
        data: NDArray[np.uint8],
        offsets: NDArray[np.int64],
        target: NDArray[np.uint8],
        places: NDArray[np.int64],
        keys: NDArray[np.int64],
        seed: int,
        epoch: int,
    ) -> list[tuple[int, _Outcome, int, int, str]]: ...

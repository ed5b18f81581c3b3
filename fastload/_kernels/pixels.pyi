from typing import Literal, Protocol, Self, TypeAlias, final, type_check_only

import numpy as np
from numpy.typing import NDArray

MOST_PIXELS: int
MOST_SCANS: int
USES_AVX2: bool
FUNCTIONS: tuple[str, ...]

_Outcome: TypeAlias = Literal[
    "undecoded", "unended", "gap", "cut", "damaged", "misfit", "pixels", "scans"
]

@type_check_only
class _ImageOptions(Protocol):
    @property
    def size(self) -> tuple[int, int] | None: ...
    @property
    def crop(self) -> str | None: ...
    @property
    def resize(self) -> int | None: ...
    @property
    def pad(self) -> int: ...
    @property
    def scale(self) -> tuple[float, float]: ...
    @property
    def ratio(self) -> tuple[float, float]: ...
    @property
    def flip(self) -> bool: ...

@final
class JpegLibrary:
    def __new__(cls, addresses: NDArray[np.uint64]) -> Self: ...

@final
class Workspace: ...

@final
class Painter:
    def __new__(
        cls,
        image: _ImageOptions,
        size: tuple[int, int],
        levels: NDArray[np.uint8],
        factors: NDArray[np.float32] | None,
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
    def draw_jpegs(
        self,
        decoder: JpegLibrary | None,
        data: NDArray[np.uint8],
        offsets: NDArray[np.int64],
        target: NDArray[np.uint8],
        places: NDArray[np.int64],
        keys: NDArray[np.int64],
        seed: int,
        epoch: int,
    ) -> list[tuple[int, _Outcome, int, int, str]]: ...

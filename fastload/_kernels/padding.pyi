from typing import Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

@disjoint_base
class Gaps:
    def __new__(cls, item: bytes) -> Self: ...
    def fill(self, target: NDArray[np.uint8], gaps: NDArray[np.int64]) -> None: ...
    def surround(
        self,
        target: NDArray[np.uint8],
        layout: NDArray[np.int64],
        values: NDArray[np.uint8],
        offsets: NDArray[np.int64],
    ) -> None: ...

def widths_of(lengths: NDArray[np.int64], cuts: list[int], multiple: int) -> list[int]: ...
def lay_out(
    lengths: NDArray[np.int64],
    cuts: list[int],
    widths: list[int],
    places: NDArray[np.int64] | None,
    left: bool,
) -> NDArray[np.int64]: ...

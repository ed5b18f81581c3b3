from typing import Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Follower:
    def __new__(cls, image: object, size: tuple[int, int], first_view: int) -> Self: ...
    def misfits(self, shapes: NDArray[np.int64]) -> list[int]: ...
    def draw_arrays(
        self,
        masks: NDArray[np.uint8],
        levels: NDArray[np.uint8] | None,
        fill: NDArray[np.uint8],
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
        shapes: NDArray[np.int64],
        levels: NDArray[np.uint8],
        fill: NDArray[np.uint8],
        target: NDArray[np.uint8],
        places: NDArray[np.int64],
        keys: NDArray[np.int64],
        seed: int,
        epoch: int,
    ) -> list[int]: ...
    def move_boxes(
        self,
        boxes: NDArray[np.float64],
        offsets: NDArray[np.int64],
        shapes: NDArray[np.int64],
        moved: NDArray[np.float32],
        keys: NDArray[np.int64],
        seed: int,
        epoch: int,
    ) -> None: ...

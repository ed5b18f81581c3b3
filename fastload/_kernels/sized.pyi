from typing import Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Walker:
    def __new__(cls, plan: NDArray[np.int64], alignment: int) -> Self: ...
    def find_records(self, data: object, ends: NDArray[np.int64]) -> tuple[int, int]: ...
    def find_fields(
        self,
        data: object,
        starts: NDArray[np.int64],
        ends: NDArray[np.int64],
        positions: NDArray[np.int64],
        values: NDArray[np.int64],
    ) -> int: ...

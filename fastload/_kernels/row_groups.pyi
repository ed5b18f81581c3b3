from typing import Any

import numpy as np
from numpy.typing import NDArray

CHUNK: list[tuple[str, type]]

def find_groups(footer: object) -> tuple[int, int, int, int, int] | None: ...
def read_groups(
    entries: object, count: int, columns: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[Any]] | None: ...
def interleave(columns: list[NDArray[np.uint8]], records: NDArray[np.uint8]) -> None: ...

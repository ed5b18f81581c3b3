from collections.abc import Callable
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from fastload._kernels.origin import Origin
from fastload._kernels.route import Route

MOST_ROWS: int

@final
class Job:
    source: Any
    @property
    def unchanged(self) -> bool: ...
    def __new__(
        cls,
        route: Route,
        origin: Origin,
        positions: int | NDArray[np.int64],
        counts: int | NDArray[np.int64],
        rows: int | NDArray[np.int64],
        shift: int = 0,
        scale: int = 1,
    ) -> Self: ...
    def failures(self) -> list[tuple[int, int, float]]: ...

def run(jobs: list[Job]) -> bool: ...
def jobs_for(
    rows: NDArray[np.int64],
    route: Route,
    starts: list[int],
    offsets: list[int],
    source_of: Callable[[int], Any],
) -> list[Job]: ...

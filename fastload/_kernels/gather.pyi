from typing import Protocol, Self, final, type_check_only

import numpy as np
from numpy.typing import NDArray

from fastload._kernels.origin import Origin
from fastload._kernels.route import Route

@type_check_only
class Source(Protocol):
    def lasting(self) -> Origin: ...
    def origin(self, sequential: bool, /) -> Origin: ...
    def confirm(self) -> None: ...

@final
class Job:
    def __new__(
        cls,
        route: Route,
        source: Origin | Source,
        positions: int | NDArray[np.int64],
        counts: int | NDArray[np.int64],
        rows: int | NDArray[np.int64],
        shift: int = 0,
        scale: int = 1,
        sequential: bool = False,
    ) -> Self: ...
    def failures(self) -> list[tuple[int, int, float]]: ...

def run(jobs: list[Job]) -> bool: ...

from collections.abc import Iterable
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

from fastload._kernels.locate import Ranges
from fastload._kernels.origin import Origin
from fastload._kernels.route import Route

@final
class Gather:
    def __new__(
        cls,
        route: Route,
        targets: dict[Any, NDArray[Any]],
        origins: Origin | list[Origin],
        ranges: Ranges,
        used: bool = False,
    ) -> Self: ...

def gather(
    routes: Iterable[Route],
    targets: dict[Any, NDArray[Any]],
    origins: Origin | list[Origin],
    ranges: Ranges,
    used: bool = False,
) -> list[tuple[int, Any, int, float]]: ...
def collect(
    bytewise: Route, origins: Origin | list[Origin], ranges: Ranges
) -> tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.int64]]: ...

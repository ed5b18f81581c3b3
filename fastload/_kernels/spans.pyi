from typing import Self, final

import numpy as np
from numpy.typing import NDArray

from fastload._kernels.locate import Ranges
from fastload._kernels.route import Route

def spans_of(ranges: Ranges, route: Route) -> NDArray[np.int64]: ...

@final
class Inventory:
    def __new__(cls, spans: NDArray[np.int64], gap: int) -> Self: ...
    @property
    def spans(self) -> NDArray[np.int64]: ...
    @property
    def size(self) -> int: ...

def relocated(inventories: list[Inventory], ranges: Ranges, route: Route) -> Ranges | None: ...

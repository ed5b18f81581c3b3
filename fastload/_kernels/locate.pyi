from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Ranges:
    scans: bool
    def __init__(
        self,
        shards: int | NDArray[np.int64],
        positions: int | NDArray[np.int64],
        counts: int | NDArray[np.int64],
        places: int | NDArray[np.int64],
        step: int = 1,
        scans: bool = False,
    ) -> None: ...
    @property
    def shards(self) -> Any: ...
    @property
    def positions(self) -> Any: ...
    @property
    def counts(self) -> Any: ...
    @property
    def places(self) -> Any: ...
    @property
    def step(self) -> int: ...

@final
class Locator:
    def __new__(
        cls,
        starts: NDArray[np.int64],
        bases: int | NDArray[np.int64] = 0,
        stride: int = 1,
        tables: list[NDArray[np.int64]] | None = None,
    ) -> Self: ...
    @property
    def starts(self) -> NDArray[np.int64]: ...
    def locate(
        self, rows: object, places: int | NDArray[np.int64], sort: bool = True
    ) -> Ranges: ...

def by_shard(ranges: Ranges) -> Ranges: ...

from typing import Self

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

@disjoint_base
class Page:
    def __new__(cls, data: object) -> Self: ...
    @property
    def header_size(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def inflated_size(self) -> int: ...
    @property
    def count(self) -> int: ...
    @property
    def crc(self) -> int | None: ...
    @property
    def is_dictionary(self) -> bool: ...
    def index(
        self,
        body: object,
        position: int,
        snappy: bool,
        greatest_level: int,
        dictionary: NDArray[np.int64],
        index: NDArray[np.int64],
    ) -> bool: ...

def inflate_values(
    stored: NDArray[np.uint8],
    starts: NDArray[np.int64],
    index: NDArray[np.int64],
    out: NDArray[np.uint8],
    places: NDArray[np.int64],
) -> int: ...

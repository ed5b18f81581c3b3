from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray

@final
class Recycler:
    def __new__(cls, most: int, limit: int = 0) -> Self: ...
    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]: ...

@final
class Loan: ...

def allocate(
    schema: dict[Any, Any],
    count: int,
    recycler: Recycler | None,
    given: dict[Any, Any] | None = None,
) -> dict[Any, NDArray[Any]]: ...

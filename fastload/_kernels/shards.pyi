from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Int64s: TypeAlias = NDArray[np.int64]
_Groups: TypeAlias = list[tuple[int, int, int]]

def split(
    rows: _Int64s, starts: _Int64s, sort: bool = True
) -> tuple[_Int64s, _Int64s, _Groups]: ...
def find_frames(
    rows: _Int64s, groups: _Groups, indexes: list[_Int64s], sizes: _Int64s
) -> _Int64s: ...

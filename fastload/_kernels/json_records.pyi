from collections.abc import Iterable
from typing import Any, Self, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

NESTING_LIMIT: int
FIELD_LIMIT: int

@disjoint_base
class JsonWalker:
    def walk(
        self, data: Any, starts: NDArray[np.int64], ends: NDArray[np.int64], careful: bool
    ) -> list[tuple[int, int, int, int]]: ...

@final
class JsonSurvey(JsonWalker):
    def __new__(cls, keys: Iterable[bytes] | None) -> Self: ...
    def tree(self) -> list[tuple[int, bytes | None, dict[int, int]]]: ...

@final
class JsonParser(JsonWalker):
    def __new__(cls, plans: tuple[Any, ...], guessed: bool, room: int) -> Self: ...
    def gathered(self) -> list[tuple[Any, NDArray[np.int64] | None]]: ...

from collections.abc import Sequence
from typing import Protocol, Self, final, type_check_only

MOST_SIGMA: int

@type_check_only
class _Op(Protocol):
    def _for_kernel(self) -> tuple[str, float, tuple[float, ...]]: ...

@final
class Ops:
    def __new__(cls, ops: Sequence[_Op]) -> Self: ...

from collections.abc import Callable, Container
from typing import Any, Self, final

from typing_extensions import disjoint_base

@disjoint_base
class Call:
    @property
    def name(self) -> Any: ...
    @property
    def arguments(self) -> Any: ...
    @property
    def state(self) -> Any: ...

@disjoint_base
class LongString:
    @property
    def offset(self) -> int: ...
    @property
    def size(self) -> int: ...

@final
class Machine:
    def __new__(
        cls, read: Callable[[int, int], bytes], size: int, allowed: Container[str]
    ) -> Self: ...
    @property
    def offset(self) -> int: ...
    def run(self) -> Any: ...

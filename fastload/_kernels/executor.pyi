from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar, final

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

class Cancelled(BaseException): ...

@final
class Event: ...

@final
class Worker:
    def launch(self) -> None: ...
    def run(self) -> None: ...

@final
class Quota: ...

@final
class Job: ...

@final
class Turn:
    def __enter__(self) -> None: ...
    def __exit__(self, kind: object, error: object, traceback: object) -> None: ...

ANY_TIME: Turn

@final
class Executor:
    def __new__(
        cls,
        items: Iterable[_Item],
        work: Callable[[_Item, Turn], object],
        threads: int,
        ahead: int = ...,
        helps: bool = True,
        waits: bool = False,
    ) -> Self: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def close(self) -> None: ...

def checkpoint() -> None: ...
def for_each(
    items: Iterable[_Item],
    work: Callable[[_Item, Turn], _Result],
    threads: int,
    waits: bool = False,
) -> list[_Result]: ...

from typing import Any

from numpy.typing import NDArray

def find_zero(array: NDArray[Any], mask: bytes, start: int, stop: int) -> int: ...
def fill_integers(
    array: NDArray[Any], seed: int, low: int, span: int, start: int, stop: int
) -> None: ...
def fill_floats(
    array: NDArray[Any],
    seed: int,
    low: float,
    high: float,
    least: float,
    greatest: float,
    start: int,
    stop: int,
) -> None: ...

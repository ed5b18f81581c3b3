"""`Schedule`, the interface of everything that decides which rows each batch has.

A schedule is pure: it reads no bytes and starts no threads, and the same arguments always give the
same steps. Saved state relies on that.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from fastload._core.rows import Runs
from fastload._values.arrays import Int64s


class Window(Protocol):
    """Rows that are worth fetching together, since consecutive steps draw on all of them.

    Windows with the same place in the same epoch are equal.
    """

    @property
    def continues(self) -> bool:
        """Whether its runs go on where the last window's stopped, so that cursors serve them."""

    def rows(self) -> Runs: ...

    def following(self) -> "Window | None":
        """The window that the epoch needs next."""


class Step(NamedTuple):
    """One rank's batch."""

    # Where the batch is in the epoch. No other rank or step has the same, so it keys randomness.
    position: int
    # Of any length. If one step has a range, all have, and they ascend.
    rows: range | Int64s
    # The position from which every rank resumes after this step, or None if it is the last.
    following: int | None
    # The windows that the rows lie in, if the schedule has windows.
    windows: tuple[Window, ...] = ()
    # Rows that come after the others only to make the batch full.
    filler: Int64s | None = None
    # If it stands for a bundle of steps, where the rows of each start, then their number.
    cuts: list[int] | None = None


class Schedule:
    """One rank's part of every epoch. A position is 0 at the start of an epoch."""

    def steps(self, seed: int, epoch: int, position: int = 0) -> Iterator[Step]:
        """The steps from `position` to the end of the epoch."""
        raise NotImplementedError

    def count(self, seed: int, epoch: int) -> int:
        """The number of steps in a whole epoch."""
        raise NotImplementedError

    def state(self) -> dict[str, object]:
        """What a saved state needs besides the seed, the epoch and the position, as JSON values."""
        return {}

    def resumed(self, state: Mapping[str, object]) -> "Schedule":
        """The schedule that continues from a saved state. It is a `ValueError` if none can."""
        return self

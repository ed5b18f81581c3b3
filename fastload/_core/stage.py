"""`Stage`, the interface of what a field becomes, and what the stages of one read share."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from fastload._core.damage import DamagePolicy, Losses
from fastload._core.schema import Columns, Name, Schema
from fastload._values.arrays import Array, Int64s, row_array
from fastload._values.errors import FormatError
from fastload._values.ragged import concatenated

# Rows are moved this many bytes at a time when the lost ones are taken out from between them.
MOVED_AT_A_TIME = 8 << 20


class RandomKeys(NamedTuple):
    """Record i's random choices depend on `seed`, `epoch` and `numbers[i]`, and nothing else."""

    seed: int
    epoch: int
    numbers: Int64s

    def unsigned(self) -> tuple[Int64s, int, int]:
        """The numbers, the seed and the epoch, as the kernels take them."""
        return self.numbers, int(self.seed) % (1 << 64), int(self.epoch) % (1 << 64)

    def from_record(self, i: int) -> "RandomKeys":
        return RandomKeys(self.seed, self.epoch, self.numbers[i:])


class BadRecordError(ValueError):
    """A stage can't use a record. The message is a clause, such as "the image is empty"."""

    def __init__(self, problem: str, is_limit: bool = False) -> None:
        super().__init__(problem)
        self.is_limit = is_limit

    def bare(self) -> Self:
        """This error, without the traceback and the causes that hold on to a decoder's memory."""
        self.__traceback__ = self.__cause__ = self.__context__ = None
        return self


class BadValueError(BadRecordError):
    """The record is whole, but the value at `index` doesn't fit. It is never left out."""

    def __init__(self, problem: str, index: int, value: float) -> None:
        super().__init__(problem)
        self.index = index
        self.value = value


@dataclass(slots=True)
class Task:
    """Some records for a stage to work on."""

    # A column for each of the stage's inputs, as it is stored.
    records: Columns
    keys: RandomKeys
    # Record i's dense fields go to `targets[name][places[i]]`. An unwanted field has no target.
    targets: dict[Name, Array]
    places: Int64s
    # The stage notes here each i whose record it can't use.
    failures: dict[int, BadRecordError] = field(default_factory=dict)


class Stage:
    """What some fields become. It never changes, so threads share it."""

    # The stored fields that it looks at. The first is the one that a bad record is blamed on.
    inputs: tuple[Name, ...]
    # The fields that it makes. One replaces the stored field of its name.
    outputs: Schema
    # The work for each stored byte, as a multiple of copying it.
    cost = 1
    # Whether it uses the random keys.
    is_random = False
    # Whether `Dataset.lengths` gives the lengths of its input for the output of the same name.
    keeps_lengths = False

    def apply(self, task: Task) -> Columns:
        """Write the dense outputs to their targets, and return the ragged ones.

        A ragged column has a row for every record, even for one that failed.
        """
        raise NotImplementedError

    def join(self, name: Name, parts: list[Any]) -> Any:
        """One read's column, from what `apply` returned. Only here are all of its rows known."""
        return concatenated(parts)


class LostRecord(NamedTuple):
    # Where it would have been in the result.
    position: int
    error: FormatError
    size: int


@dataclass(slots=True)
class StageContext:
    """What the stages of one read share: its random key, and the records that it has lost."""

    # If there is none, the first stage that needs one draws it.
    seed: int | None = None
    epoch: int = 0
    # For each record of a batch, its row in the dataset that is being batched.
    rows: range | Int64s | None = None
    # Whether the caller deals with the records in `lost`. If not, a bad record is always an error.
    may_shrink: bool = False
    lost: list[LostRecord] = field(default_factory=list)

    def draw_seed(self) -> None:
        """Where torch is in use its generator decides, as it does for torchvision's transforms.

        So `torch.manual_seed` repeats a run, and a `DataLoader` gives each worker its own seed.
        """
        if self.seed is not None:
            return
        if torch := sys.modules.get("torch"):
            self.seed = int(torch.randint(2**63 - 1, (), device="cpu"))
        else:
            self.seed = int.from_bytes(os.urandom(8))

    def identify(self, places: Int64s, place_count: int) -> tuple[Int64s, Int64s]:
        """Each place's position in the result, and the number that decides its random choices."""
        if self.rows is None:
            return places, places
        rows = row_array(self.rows)
        # A record that is a window holds several of its parent's, in consecutive places.
        each = max(1, place_count // max(1, len(rows)))
        positions, within = np.divmod(places, each)
        return positions, rows[positions] * each + within

    @contextmanager
    def within(self, positions: Int64s, numbers: Int64s) -> Iterator["StageContext"]:
        """The context for reading some of the result's records apart, as `identify` gave them."""
        inner = StageContext(self.seed, self.epoch, numbers, self.may_shrink)
        yield inner
        self.lost.extend(
            lost._replace(position=int(positions[lost.position])) for lost in inner.lost
        )

    def lost_positions(self) -> Int64s:
        """Where the lost records would have been in the result, in ascending order."""
        return np.unique(np.array([lost.position for lost in self.lost], np.int64))

    def warn_of_losses(self) -> None:
        """Give a warning for each file that has lost records."""
        by_position = {lost.position: lost for lost in self.lost}
        by_file: dict[str | None, Losses] = {}
        for position in sorted(by_position):
            _, error, size = by_position[position]
            by_file.setdefault(error.path, Losses(DamagePolicy.SKIP)).report(error, size)
        for losses in by_file.values():
            losses.warn()

    def without_lost(self, columns: Columns) -> Columns:
        """Leave the lost records out of every column, and warn of them."""
        if not self.lost:
            return columns
        self.warn_of_losses()
        count = len(next(iter(columns.values())))
        kept = np.delete(np.arange(count), self.lost_positions())
        return {name: _compacted(column, kept) for name, column in columns.items()}


def _compacted(column: Any, kept: Int64s) -> Any:
    """The kept rows. An array's move down within it, since it may fill most of memory."""
    if not isinstance(column, np.ndarray):
        return column[kept]
    result = column[: len(kept)]
    step = 1 + MOVED_AT_A_TIME // max(1, column[:1].nbytes)
    in_place = np.count_nonzero(kept == np.arange(len(kept)))
    for at in range(in_place, len(kept), step):
        result[at : at + step] = column[kept[at : at + step]]
    return result

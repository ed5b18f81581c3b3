"""The arguments of `Batches`: checking them, and reading them from earlier releases' pickles."""

import inspect
from typing import Any, NamedTuple

import numpy as np

from fastload._batching.padding import VALID
from fastload._batching.pipeline import Transform
from fastload._core.rows import RowSource
from fastload._values.arrays import whole_number
from fastload._values.exact import exact_array
from fastload._values.types import Shuffle

PICKLE_VERSION = 1
# What a state calls each kind of shuffle.
SHUFFLE_NAMES: dict[Shuffle, str] = {False: "none", True: "global", "blocks": "blocks"}


class Options(NamedTuple):
    """Pickles hold these names, so a new one needs a default."""

    batch_size: int
    shuffle: Shuffle
    drop_last: bool | None
    pad_last: bool
    rank: int | None
    world_size: int | None
    transform: Transform | None
    prefetch: int
    # A field's name, True for the only field, or an array of the lengths.
    by_length: Any = None
    max_tokens: int | None = None

    @property
    def order_name(self) -> str:
        """What a state has under "shuffle". It says what a position means."""
        name = SHUFFLE_NAMES[self.shuffle]
        return name if self.by_length is None else f"{name}, by length"

    def checked(self, source: RowSource, bare: bool) -> "Options":
        """The same, as plain values of our own."""
        shuffle, rank, world_size = self.shuffle, self.rank, self.world_size
        if shuffle not in tuple(SHUFFLE_NAMES):
            raise ValueError(f'shuffle is False, True or "blocks", not {shuffle!r}')
        if self.drop_last and self.pad_last:
            raise ValueError("give drop_last=True or pad_last=True, but not both")
        if self.transform is not None and not _takes_two(self.transform):
            raise ValueError("transform must be a function of (batch, rng)")
        if self.pad_last and not bare and VALID in source.schema:
            raise ValueError(f'pad_last adds a field "{VALID}", but the dataset already has one')
        by_length = _checked_by_length(self.by_length, source)
        if by_length is None and self.max_tokens is not None:
            raise ValueError("max_tokens needs by_length, which names the field that it counts")
        if by_length is not None and shuffle == "blocks":
            raise ValueError(
                'by_length doesn\'t work with shuffle="blocks", in which each rank reads its own '
                "part of the files. Use shuffle=True, or pack the records with whole=True."
            )
        return Options(
            whole_number("batch_size", self.batch_size, 1),
            shuffle if isinstance(shuffle, str) else bool(shuffle),
            None if self.drop_last is None else bool(self.drop_last),
            bool(self.pad_last),
            None if rank is None else whole_number("rank", rank),
            None if world_size is None else whole_number("world_size", world_size, 1),
            self.transform,
            whole_number("prefetch", self.prefetch),
            by_length,
            None if self.max_tokens is None else whole_number("max_tokens", self.max_tokens, 1),
        )


def _checked_by_length(given: Any, source: RowSource) -> Any:
    names = list(source.schema)
    if given is None or given is False:
        return None
    if given is True or isinstance(given, str):
        if given in names or (given is True and len(names) == 1):
            return given
        choices = "True, since the one column has no name" if None in names else f"one of {names}"
        raise ValueError(f"by_length must be {choices}, or an array of lengths, not {given!r}")
    lengths = exact_array(given)
    if lengths.shape != (source.index(),) or (lengths.dtype.kind not in "iu" and lengths.size):
        raise ValueError(
            f"by_length must have an integer for each of the {source.index():,} records, but it is "
            f"{lengths.dtype} of shape {lengths.shape}"
        )
    if lengths.size and not 0 <= lengths.min() <= lengths.max() < 2**32:
        raise ValueError("the lengths in by_length must be at least 0, and less than 2**32")
    return np.array(lengths, np.int64)


def migrated(old: dict[str, Any]) -> dict[str, Any]:
    """A pickle of release 0.1.0 or 0.2.0, which held the attributes, in today's form."""
    world_size, epoch, position = old["_world_size"], old["_epoch"], old["_position"]
    ranks = {"rank": old["_rank"], "world_size": world_size}
    # A loader that looked its ranks up noted which of them it had been given.
    if old.get("_given") is not None:
        ranks = {name: old["_given"].get(name) for name in ranks}
    shuffle = next(each for each, name in SHUFFLE_NAMES.items() if name == old["_mode"])
    options = Options(
        batch_size=old["_step"] // world_size,
        shuffle=shuffle,
        drop_last=old["_drop_last"],
        pad_last=old.get("_pad_last", False),
        transform=old["_transform"],
        prefetch=old["_prefetch"],
        **ranks,
    )
    schedule = {}
    if shuffle == "blocks" and "_run_length" in old:
        schedule = {"run_length": old["_run_length"], "world_size": world_size}
    finished = position > 0 and position == old.get("_length")
    delivered = (epoch, None if finished else position)
    return {
        "version": PICKLE_VERSION,
        "dataset": old["_dataset"],
        "options": options._asdict(),
        "seed": old["_seed"],
        "delivered": delivered,
        "next_start": delivered if old["_resuming"] else (epoch, 0),
        "just_loaded": old.get("_just_loaded", False),
        "schedule": schedule,
        "version_1_epoch": epoch + 1 if finished else epoch,
    }


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:
        pass  # Some compiled functions don't tell.
    return True

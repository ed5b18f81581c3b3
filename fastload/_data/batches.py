"""`Batches`: epochs, ranks and resume."""

import inspect
import os
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fastload._data.epochs import Epoch, Step, run_length
from fastload._data.order import Blocks
from fastload._data.readable import Readable
from fastload._io.machine import default_threads
from fastload._kernels.executor import Executor
from fastload._kernels.memory import Recycler
from fastload._values.arrays import whole_number
from fastload._values.types import Shuffle

STATE_VERSION = 1
MODES = {False: "none", True: "global", "blocks": "blocks"}


class Batches:
    """The batches of a dataset; each `for` loop is one epoch. `Dataset.batches` makes one.

    A step takes the next `batch_size * world_size` positions of the epoch's order, and splits them
    among the ranks. Delivering the last batch advances `epoch`. A loop that stops early leaves the
    position for `state_dict`, and the next loop restarts that epoch.

    >>> batches = fl.open(np.arange(4)).batches(2, shuffle=True)
    >>> len(batches), sorted(np.concatenate(list(batches)).tolist()), batches.epoch
    (2, [0, 1, 2, 3], 1)
    """

    def __init__(
        self,
        ds: Readable,
        batch_size: int,
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        drop_last: bool | None = None,
        rank: int = 0,
        world_size: int = 1,
        transform: Callable[[Any, np.random.Generator], object] | None = None,
        prefetch: int = 2,
    ) -> None:
        self._world_size = whole_number("world_size", world_size, 1)
        self._step = whole_number("batch_size", batch_size, 1) * self._world_size
        self._rank, self._seed = whole_number("rank", rank), _word("seed", seed)
        self._prefetch = whole_number("prefetch", prefetch)
        if rank >= world_size:
            raise ValueError(f"rank {rank} doesn't exist in a world_size of {world_size}")
        if shuffle not in tuple(MODES):
            raise ValueError(f'shuffle is False, True or "blocks", not {shuffle!r}')
        if drop_last is None and world_size > 1:
            raise ValueError(
                "with several ranks the last batch may be empty, so drop_last must be given: "
                "True to train, or False to evaluate every record once"
            )
        if transform is not None and not _takes_two(transform):
            raise ValueError("transform must be a function of (batch, rng)")
        self._dataset, self._length, self._mode = ds, len(ds), MODES[shuffle]
        self._drop_last, self._transform = bool(drop_last), transform
        ds._require_open()
        self._run_length = run_length(ds._source, world_size)
        self._recycler = Recycler(self._prefetch + 2)
        self._epoch = self._position = 0
        self._resuming = False
        # Only the newest loop moves the position.
        self._loop: object = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recycler": None, "_loop": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _recycler=Recycler(state["_prefetch"] + 2))
        vars(self).pop("_reader", None)  # Release 0.1.0 stored one.

    def __len__(self) -> int:
        return len(self._starts(0))

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or that the next loop will run.

        >>> batches = fl.open(np.arange(4)).batches(2)
        >>> batches.epoch, len(list(batches)), batches.epoch
        (0, 2, 1)
        """
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Move to the start of `epoch`. For the current epoch it does nothing, so a resume holds.

        >>> batches = fl.open(np.arange(4)).batches(2)
        >>> batches.set_epoch(7)
        >>> batches.epoch
        7
        """
        if _word("epoch", epoch) != self._epoch:
            self._move_to(int(epoch), 0)

    def state_dict(self) -> dict[str, Any]:
        """A small JSON value that says what has been delivered. It is the same on every rank.

        >>> batches = fl.open(np.arange(6)).batches(2)
        >>> first = next(iter(batches))
        >>> batches.state_dict()["position"]
        2
        """
        names = "\0".join(sorted(name or "" for name in self._dataset._source.schema))
        state = {
            "version": STATE_VERSION,
            "seed": self._seed,
            "shuffle": self._mode,
            "epoch": self._epoch,
            "position": self._position,
            "fingerprint": f"{self._length}:{zlib.crc32(names.encode(errors='surrogatepass')):08x}",
        }
        if self._mode == "blocks":
            state |= {"run_length": self._run_length, "world_size": self._world_size}
        return state

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Make the next loop continue from `state`, under any batch size and world size.

        The seed is taken from the state. A block shuffle needs the same world size.

        >>> ds = fl.open(np.arange(6))
        >>> before, after = ds.batches(2), ds.batches(3)
        >>> first = next(iter(before))
        >>> after.load_state_dict(before.state_dict())
        >>> [batch.tolist() for batch in after]
        [[2, 3, 4], [5]]
        """
        if not isinstance(state, Mapping):
            raise ValueError(f"the state must be what state_dict returned, not {state!r:.60}")
        own = self.state_dict()
        for key in ("version", "shuffle", "fingerprint", "world_size"):
            if state.get(key) != own.get(key):
                hint = " (the dataset's length and field names)" if key == "fingerprint" else ""
                raise ValueError(
                    f"the state's {key}{hint} is {state.get(key)!r}, but ours is {own.get(key)!r}"
                )
        seed, epoch, position = (
            _word(f"the state's {key}", state.get(key)) for key in ("seed", "epoch", "position")
        )
        if position > self._length or (self._mode == "blocks" and position % self._world_size):
            raise ValueError(f"the state's position, {position}, doesn't exist in this dataset")
        if self._mode == "blocks":
            self._run_length = whole_number("the state's run_length", state.get("run_length"), 1)
        self._seed = seed
        self._move_to(epoch, position)

    def _move_to(self, epoch: int, position: int) -> None:
        self._epoch, self._position, self._resuming, self._loop = (
            epoch,
            position,
            position > 0,
            None,
        )

    def __iter__(self) -> Iterator[Any]:
        self._dataset._require_open()
        self._position = self._position if self._resuming else 0
        self._loop = object()
        return self._deliver(self._loop, self._starts(self._position), self._seed, self._epoch)

    def _starts(self, position: int) -> range:
        """The position of each step from `position` on."""
        return range(position, self._length - (self._step - 1) * self._drop_last, self._step)

    def _deliver(self, loop: object, starts: range, seed: int, epoch: int) -> Iterator[Any]:
        if not starts and self._loop is loop:
            self._move_to(epoch + 1, 0)
        dataset, transform, recycler = self._dataset, self._transform, self._recycler

        def make(step: Step, _: object) -> Any:
            position, rows, held = step
            batch = dataset._read(rows, None, 1, recycler, held)
            if not transform:
                return batch
            # Words of a fixed width, since numpy would let a large seed run into the epoch.
            key = np.array([seed, epoch, position], "<u8").view("<u4")
            return transform(batch, np.random.default_rng(key))

        threads, depth = dataset._settings.threads or default_threads(), self._prefetch
        # A consumer that would only wait makes a batch instead. That takes the place of a thread,
        # and saves putting the consumer to sleep and waking it for every batch.
        helps = threads > 1 and not transform
        workers = min(threads - helps, depth)
        while starts:
            # A forked child has no prefetch threads, so it starts its own.
            process, steps = os.getpid(), self._steps(starts, seed, epoch)
            # With one to spare, a thread goes on to the next batch without waiting to be woken.
            made = Executor(steps, make, workers, depth + (workers + helps > 1), helps)
            del steps
            try:
                while starts and process == os.getpid():
                    if dataset._closed:
                        dataset._require_open()
                    batch, starts = next(made), starts[1:]
                    if self._loop is loop and starts:
                        self._position, self._resuming = starts[0], False
                    elif self._loop is loop:
                        self._move_to(epoch + 1, 0)
                    yield batch
                    del batch
            finally:
                made.close()

    def _steps(self, starts: range, seed: int, number: int) -> Iterator[Step]:
        ranks = (self._rank, self._world_size)
        epoch = Epoch(self._dataset._source, starts, *ranks, ahead=self._prefetch > 0)
        if self._mode == "blocks":
            return epoch.in_blocks(Blocks(self._length, self._run_length, seed, number, *ranks))
        return epoch.shuffled(seed, number) if self._mode == "global" else epoch.in_order()


def _word(name: str, value: Any) -> int:
    if whole_number(name, value) >= 1 << 64:
        raise ValueError(f"{name} must be less than 2**64")
    return int(value)


def _takes_two(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None, None)
    except TypeError:
        return False
    except ValueError:
        pass  # Some compiled functions don't tell.
    return True

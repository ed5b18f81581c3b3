"""`Batches`: epochs, ranks and resume."""

import inspect
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from fastload._batching import mistakes
from fastload._batching.bundles import batches_of, bundled, most_steps
from fastload._batching.padding import marked
from fastload._batching.readable import Readable
from fastload._batching.readahead import Fetched, read_ahead
from fastload._batching.schedules import BlockShuffle, GlobalShuffle, InOrder, run_length
from fastload._batching.unscanned import UnscannedEpoch
from fastload._core.machine import default_threads
from fastload._core.schedule import Schedule
from fastload._core.stage import ImageContext
from fastload._kernels.executor import Executor
from fastload._kernels.memory import Recycler
from fastload._values.arrays import row_array, whole_number
from fastload._values.lazy import lazy
from fastload._values.types import Shuffle
from fastload._values.warn import warn

Transform = Callable[[Any, np.random.Generator], object]

STATE_VERSION = 1
# What an epoch with no steps left gives in place of a batch.
NO_BATCH = object()
MODES = {False: "none", True: "global", "blocks": "blocks"}
# What a state must have in common with the batches that load it, and what that means.
MUST_MATCH = {
    "version": "",
    "shuffle": "",
    "fingerprint": " (the dataset's length and field names)",
    "view": " (a digest of the sizes, weights and seeds of the dataset's windows and other views)",
    "world_size": "",
}


class Batches:
    """The batches of a dataset; each `for` loop is one epoch. `Dataset.batches` makes one.

    A step takes the next `batch_size * world_size` positions of the epoch's order, and splits them
    among the ranks. A loop takes its epoch when it is asked for its first batch, and delivering the
    last batch advances `epoch`. A loop that stops early leaves the position for `state_dict`, and
    the next loop restarts that epoch.

    Parameters
    ----------
    ds : Dataset
        The records.
    batch_size, shuffle, seed, drop_last, pad_last, rank, world_size, transform, prefetch
        As in `Dataset.batches`.

    Examples
    --------
    >>> batches = fl.open(np.arange(4)).batches(2, shuffle=True)
    >>> len(batches), sorted(np.concatenate(list(batches)).tolist()), batches.epoch
    (2, [0, 1, 2, 3], 1)
    """

    # These have defaults here because the pickles of release 0.1.0 lack them.
    _pad_last = False
    # Whether nothing has happened since `load_state_dict`.
    _just_loaded = False
    # The loops that have begun this epoch.
    _attempts = 0
    _warned: tuple[str, ...] = ()

    def __init__(
        self,
        ds: Readable,
        batch_size: int,
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        drop_last: bool | None = None,
        pad_last: bool = False,
        rank: int = 0,
        world_size: int = 1,
        transform: Transform | None = None,
        prefetch: int = 2,
    ) -> None:
        if not isinstance(ds, Readable):
            kind = type(ds).__name__
            raise TypeError(f"ds must be a fastload Dataset, which fl.open makes, not {kind}")
        if shuffle not in tuple(MODES):
            raise ValueError(f'shuffle is False, True or "blocks", not {shuffle!r}')
        if drop_last and pad_last:
            raise ValueError("give drop_last=True or pad_last=True, but not both")
        if transform is not None and not _takes_two(transform):
            raise ValueError("transform must be a function of (batch, rng)")
        ds._require_open()
        self._dataset, self._mode, self._transform = ds, MODES[shuffle], transform
        self._seed, self._prefetch = _word("seed", seed), whole_number("prefetch", prefetch)
        self._drop_last = False if pad_last else drop_last
        self._pad_last = bool(pad_last)
        self._reader = marked(ds) if pad_last else ds
        self._recycler: Recycler | None = None
        self._move_to(0, 0)
        # A step is this many records over all the ranks, of which there is one so far.
        self._step, self._world_size = whole_number("batch_size", batch_size, 1), 1
        self._set_ranks(rank, world_size)
        if self._mode == "blocks" and mistakes.has_overlapping_windows(ds._source):
            warn(mistakes.BLOCKS_OF_OVERLAPS)

    def _set_ranks(self, rank: int, world_size: int) -> None:
        rank, world_size = whole_number("rank", rank), whole_number("world_size", world_size, 1)
        if rank >= world_size:
            raise ValueError(f"rank {rank} doesn't exist in a world_size of {world_size}")
        if self._drop_last is None and world_size > 1:
            raise ValueError(
                "with several ranks the last batch may be empty, so drop_last must be given: "
                "True to train, or False to evaluate every record once. pad_last=True fills it."
            )
        if world_size != self._world_size and self._mode == "blocks":
            if self._resuming:
                raise ValueError(
                    f"the state's world_size is {self._world_size}, but ours is {world_size}"
                )
            vars(self).pop("_run_length", None)
        self._step = self._step // self._world_size * world_size
        self._rank, self._world_size = rank, world_size

    def _find_ranks(self) -> None:
        """Called whenever the ranks are about to matter, for a subclass that learns them late."""

    @lazy
    def _length(self) -> int:
        # Counting may mean reading the files, so it waits until the number is needed.
        return len(self._dataset)

    @lazy
    def _run_length(self) -> int:
        return run_length(self._length, self._dataset._source.record_size(), self._world_size)

    @lazy
    def _spelling(self) -> str:
        return self._dataset._source.spelling()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recycler": None, "_loop": None, "_reader": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _recycler=None)
        self._reader = marked(self._dataset) if self._pad_last else self._dataset

    def __len__(self) -> int:
        self._find_ranks()
        return self._schedule().count(self._seed, self._epoch)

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

        A state that was saved after the last batch of epoch e says e + 1. If the first call after
        loading it is `set_epoch(e)`, the caller is resuming inside e, and so that loop is empty.

        Parameters
        ----------
        epoch : int
            The epoch of the next loop, from 0.

        Examples
        --------
        >>> batches = fl.open(np.arange(4)).batches(2)
        >>> batches.set_epoch(7)
        >>> batches.epoch
        7
        """
        epoch = _word("epoch", epoch)
        finished = self._just_loaded and (self._epoch, self._position) == (epoch + 1, 0)
        self._just_loaded = False
        if epoch != self._epoch:
            self._move_to(epoch, self._length if finished else 0)

    def state_dict(self) -> dict[str, Any]:
        """A small JSON value that says what has been delivered. It is the same on every rank.

        >>> batches = fl.open(np.arange(6)).batches(2)
        >>> first = next(iter(batches))
        >>> batches.state_dict()["position"]
        2
        """
        names = "\0".join(sorted(name or "" for name in self._dataset._source.schema))
        finished = self._position == self._length > 0
        state = {
            "version": STATE_VERSION,
            "seed": self._seed,
            "shuffle": self._mode,
            "epoch": self._epoch + finished,
            "position": 0 if finished else self._position,
            "fingerprint": f"{self._length}:{_digest(names)}",
        }
        if self._spelling:
            state["view"] = _digest(self._spelling)
        if self._mode == "blocks":
            self._find_ranks()
        return state | self._schedule().state()

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Make the next loop continue from `state`, under any batch size and world size.

        Parameters
        ----------
        state : mapping
            What `state_dict` returned. The seed and the epoch are taken from it. A block shuffle
            needs the same world size.

        Examples
        --------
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
        if "view" not in state and set(re.findall(r"(\w+)\(", self._spelling)) == {"windows"}:
            del own["view"]  # Release 0.1.0 had windows, and its states don't mention them.
        for key, hint in MUST_MATCH.items():
            if state.get(key) != own.get(key):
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
        self._move_to(epoch, position)
        self._seed, self._just_loaded = seed, True

    def _move_to(self, epoch: int, position: int) -> None:
        self._epoch, self._position, self._resuming = epoch, position, position > 0
        self._attempts = 0
        # Only the newest loop moves the position.
        self._loop: object = None

    def __iter__(self) -> Iterator[Any]:
        self._dataset._require_open()
        return self._deliver()

    def _begin(self) -> object:
        """Start a loop, and return what tells it from the others."""
        self._dataset._require_open()
        self._find_ranks()
        if self._attempts >= 2 and self._mode != "none":
            self._warn_once(mistakes.SAME_EPOCH)
        if self._world_size == 1 and mistakes.among_several_workers():
            self._warn_once(mistakes.SAME_IN_EACH_WORKER)
        self._position = self._position if self._resuming else 0
        self._loop, self._just_loaded, self._attempts = object(), False, self._attempts + 1
        return self._loop

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned += (message,)
            warn(message)

    def _schedule(self) -> Schedule:
        sizes = (self._length, self._step // self._world_size, self._rank, self._world_size)
        ending = (bool(self._drop_last), self._pad_last)
        if self._mode == "blocks":
            return BlockShuffle(*sizes, *ending, self._run_length)
        kind = GlobalShuffle if self._mode == "global" else InOrder
        return kind(*sizes, *ending)

    def _deliver(self) -> Iterator[Any]:
        # This runs at the first `next`, since trainers call `iter` before they set the epoch.
        loop, dataset = self._begin(), self._dataset
        seed, epoch = self._seed, self._epoch
        position: int | None = self._position
        while position is not None:
            # A forked child has no prefetch threads, so it starts its own.
            process = os.getpid()
            made = self._prefetched(seed, epoch, position)
            batches = chain.from_iterable(made)
            try:
                while position is not None and process == os.getpid():
                    if dataset._closed:
                        dataset._require_open()
                    position, batch = next(batches, (None, NO_BATCH))
                    if self._loop is loop and position is not None:
                        self._position, self._resuming = position, False
                    elif self._loop is loop:
                        self._move_to(epoch + 1, 0)
                    if batch is not NO_BATCH:
                        yield batch
                    del batch
            finally:
                made.close()

    def _unscanned(self, position: int) -> UnscannedEpoch | None:
        """A way through this epoch that needs no index, if there is none yet."""
        table, bare = self._dataset._unscanned, self._dataset._bare
        if not table or table.count is not None or self._mode != "none":
            return None
        options = (self._step, bool(self._drop_last), self._rank, self._world_size)
        return None if position or self._pad_last else UnscannedEpoch(table, bare, *options)

    def _prefetched(self, seed: int, epoch: int, position: int) -> Executor:
        """The batches from `position` on, made on threads a bundle at a time."""
        threads, depth = self._dataset._settings.threads or default_threads(), self._prefetch
        if self._transform and depth > 1:
            depth = max(depth, threads)  # Each thread needs a batch to work on.
        recycler = self._recycler = self._recycler or Recycler(depth + 2)
        steps: Iterator[Fetched]
        if unscanned := self._unscanned(position):
            read, steps = unscanned.read, unscanned.steps()
        else:
            read, planned = self._reader._read, self._schedule().steps(seed, epoch, position)
            steps = read_ahead(self._dataset._source, planned, threaded=depth > 0)
        transform = self._thread_work()

        # A transform is the work that threads should share, and without them nothing is read ahead.
        alone = transform or not depth or unscanned
        most = 1 if alone else most_steps(self._reader._source, self._step // self._world_size)

        def make(fetched: Fetched) -> Any:
            (position, rows, _, _, filler), held = fetched
            if filler is not None:
                rows = np.concatenate([row_array(rows), filler + self._length])
            images = ImageContext(seed, epoch, rows, image_threads, may_shrink=True)
            batch = read(rows, None, 1, recycler, held, images)
            if not transform:
                return batch
            # Words of a fixed width, since numpy would let a large seed run into the epoch.
            key = np.array([seed, epoch, position], "<u8").view("<u4")
            return transform(batch, np.random.default_rng(key))

        # A consumer that would only wait makes a batch instead. That takes the place of a thread,
        # and saves putting the consumer to sleep and waking it for every batch.
        helps = threads > 1 and not transform
        workers = min(threads - helps, depth)
        # The threads that make no batch of their own share in rendering the images of these.
        image_threads = -(-threads // (workers + helps)) if workers else 1
        # With one to spare, a thread goes on to the next batch without waiting to be woken.
        ahead = depth + (workers + helps > 1)
        bundles = bundled(steps, most)
        return Executor(bundles, lambda bundle, _: batches_of(bundle, make), workers, ahead, helps)

    def _thread_work(self) -> Transform | None:
        """What the prefetch threads do to a batch once they have read it."""
        return self._transform


def _digest(text: str) -> str:
    return f"{zlib.crc32(text.encode(errors='surrogatepass')):08x}"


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

"""`Batches`: epochs, ranks and resume."""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple, Protocol

from fastload._batching import processes
from fastload._batching.extending import Extension
from fastload._batching.options import PICKLE_VERSION, Options, migrated
from fastload._batching.pipeline import Made, Pipeline, Transform
from fastload._batching.planner import Planner
from fastload._batching.readahead import read_ahead, read_uncounted
from fastload._batching.schedules import InOrder
from fastload._batching.state import STATE_VERSION, identifying_state, require_match
from fastload._core.machine import available_cpus, default_threads
from fastload._core.options import Settings
from fastload._core.rows import RowSource, StoredRows
from fastload._core.schedule import Schedule
from fastload._kernels.memory import Recycler
from fastload._stages.staged import has_stages
from fastload._values.lazy import lazy
from fastload._values.types import Lengths, Shuffle
from fastload._views.arguments import checked_uint64


class Batchable(Protocol):
    """What `Batches` needs of `Dataset`, which lies in a higher layer."""

    _settings: Settings
    _bare: bool
    _path: str | None
    _closed: bool
    _source: RowSource

    def __len__(self) -> int: ...

    def _require_open(self) -> None: ...


class Bookmark(NamedTuple):
    epoch: int
    # None is the epoch's end.
    position: int | None = 0


class Batches:
    """The batches of a dataset; each `for` loop is one epoch. `Dataset.batches` makes one.

    A step takes the next `batch_size * world_size` positions of the epoch's order, and splits them
    among the ranks. A loop takes its epoch when it is asked for its first batch, and delivering the
    last batch advances `epoch`. A loop that stops early leaves the position for `state_dict`. The
    next loop then takes the next epoch if there is a shuffle, and otherwise starts again.

    Parameters
    ----------
    ds : Dataset
        The records.
    batch_size, shuffle, seed, drop_last, pad_last, rank, world_size, transform, prefetch
        As in `Dataset.batches`.
    by_length, max_tokens
        As in `Dataset.batches`.

    Examples
    --------
    >>> batches = fl.open(np.arange(4)).batches(2, shuffle=True)
    >>> len(batches), sorted(np.concatenate(list(batches)).tolist()), batches.epoch
    (2, [0, 1, 2, 3], 1)
    """

    _recycler: Recycler | None = None

    def __init__(
        self,
        ds: Batchable,
        batch_size: int,
        *,
        shuffle: Shuffle = False,
        seed: int = 0,
        drop_last: bool | None = None,
        pad_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        transform: Transform | None = None,
        prefetch: int = 2,
        by_length: Lengths = None,
        max_tokens: int | None = None,
    ) -> None:
        if not hasattr(ds, "_require_open"):
            kind = type(ds).__name__
            raise TypeError(f"ds must be a fastload Dataset, which fl.open makes, not {kind}")
        ds._require_open()
        self._dataset = ds
        self._options = Options(
            batch_size,
            shuffle,
            drop_last,
            pad_last,
            rank,
            world_size,
            transform,
            prefetch,
            by_length,
            max_tokens,
        ).checked(ds._source, ds._bare)
        self._seed = checked_uint64("seed", seed)
        # The schedule's part of the state that was loaded.
        self._schedule_state: dict[str, object] = {}
        # The epoch, if any, that began under a release whose states have version 1, and so keeps
        # that release's records and order.
        self._version_1_epoch: int | None = None
        # Whether nothing has happened since `load_state_dict`.
        self._just_loaded = False
        self._move_to(Bookmark(0))
        self._check_ranks()
        self._planner.usual_size(0)  # It refuses a record that is longer than `max_tokens`.

    def _move_to(self, bookmark: Bookmark) -> None:
        # These differ once a loop has delivered a batch, until it has delivered the last.
        self._delivered = self._next_start = bookmark
        # Only the newest loop moves them.
        self._loop: object = None

    def _check_ranks(self) -> None:
        self._ranks()

    def _ranks(self) -> tuple[int, int]:
        """The rank and the world size. They are looked up anew, since a copy may be elsewhere."""
        rank, world_size = self._options.rank, self._options.world_size
        unsaid = world_size is None or (rank is None and world_size > 1)
        if unsaid and (sign := processes.sign_of_several_ranks()):
            raise ValueError(
                f"{sign}, so every rank would get the same records. Pass rank and world_size, or "
                "use fastload.torch.Loader, which finds them. Pass world_size=1 if this process "
                "is to read every record."
            )
        return self._checked_ranks(rank or 0, world_size or 1)

    def _checked_ranks(self, rank: int, world_size: int) -> tuple[int, int]:
        if rank >= world_size:
            raise ValueError(f"rank {rank} doesn't exist in a world_size of {world_size}")
        if world_size > 1 and self._options.drop_last is None and not self._options.pad_last:
            raise ValueError(
                "with several ranks the last batch may be empty, so drop_last must be given: "
                "True to train, or False to evaluate every record once. pad_last=True fills it."
            )
        return rank, world_size

    @lazy
    def _planner(self) -> Planner:
        return Planner(self._dataset._source, self._dataset._settings, self._options)

    def _mix_epoch(self, epoch: int) -> int:
        return 0 if epoch == self._version_1_epoch else epoch

    def _schedule(self, epoch: int, ranks: tuple[int, int]) -> Schedule:
        schedule = self._planner.schedule(epoch, ranks, epoch == self._version_1_epoch)
        if not self._schedule_state:
            return schedule
        position = self._next_start.position or 0
        try:
            return schedule.resumed(self._schedule_state | {"position": position})
        except ValueError:
            # The ranks are not those that the state was loaded under. An epoch's start can differ.
            if position:
                raise
            return schedule

    def _state_ranks(self) -> tuple[int, int]:
        """Only a block shuffle's state depends on the ranks, which may not be known yet."""
        return self._ranks() if self._options.shuffle == "blocks" else (0, 1)

    @lazy
    def _extension(self) -> Extension | None:
        if self._options.shuffle or self._options.by_length is not None:
            return None
        return Extension.of(self._dataset._source, self._threads())

    @lazy
    def _dataset_state(self) -> dict[str, str]:
        return identifying_state(self._dataset._source, self._threads())

    def _threads(self) -> int:
        dataset = self._dataset
        staged = has_stages(dataset._source)
        # Decoding needs processors, where plain reads soon run out of memory bandwidth.
        return dataset._settings.threads or (available_cpus() if staged else default_threads())

    def __getstate__(self) -> dict[str, Any]:
        return {
            "version": PICKLE_VERSION,
            "dataset": self._dataset,
            "options": self._options._asdict(),
            "seed": self._seed,
            "delivered": tuple(self._delivered),
            "next_start": tuple(self._next_start),
            "just_loaded": self._just_loaded,
            "schedule": self._schedule_state,
            "version_1_epoch": self._version_1_epoch,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "version" not in state:
            state = migrated(state)
        if state["version"] != PICKLE_VERSION:
            raise ValueError("these batches were pickled by a later version of fastload")
        self._dataset = state["dataset"]
        self._options = Options(**state["options"])
        self._seed = state["seed"]
        self._move_to(Bookmark(*state["delivered"]))
        self._next_start = Bookmark(*state["next_start"])
        self._just_loaded = state["just_loaded"]
        self._schedule_state = state["schedule"]
        self._version_1_epoch = state["version_1_epoch"]

    def __len__(self) -> int:
        return self._schedule(self.epoch, self._ranks()).count(self._seed, self.epoch)

    @property
    def epoch(self) -> int:
        """The epoch that has been begun and not finished, or else that of the next loop.

        >>> batches = fl.open(np.arange(4)).batches(2)
        >>> batches.epoch, len(list(batches)), batches.epoch
        (0, 2, 1)
        """
        return self._delivered.epoch

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop run `epoch`. A position that was loaded in that epoch holds.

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
        epoch = checked_uint64("epoch", epoch)
        finished = self._just_loaded and self._delivered == (epoch + 1, 0)
        self._just_loaded = False
        if epoch != self._delivered.epoch:
            self._move_to(Bookmark(epoch, None if finished else 0))
        elif epoch != self._next_start.epoch:
            self._next_start = Bookmark(epoch)

    def state_dict(self) -> dict[str, Any]:
        """A small JSON value that says what has been delivered. It is the same on every rank.

        >>> batches = fl.open(np.arange(6)).batches(2)
        >>> first = next(iter(batches))
        >>> batches.state_dict()["position"]
        2
        """
        epoch, position = self._delivered
        if position is None:
            epoch, position = epoch + 1, 0
        state = {
            "version": 1 if epoch == self._version_1_epoch else STATE_VERSION,
            "seed": self._seed,
            "shuffle": self._options.order_name,
            "epoch": epoch,
            "position": position,
            **self._dataset_state,
            **self._schedule(epoch, self._state_ranks()).state(),
        }
        if self._extension:
            state |= self._extension.state(self._mix_epoch(epoch), position)
        return state

    def load_state_dict(self, state: Mapping[str, object]) -> None:
        """Make the next loop continue from `state`, under any batch size and world size.

        Parameters
        ----------
        state : mapping
            What `state_dict` returned. The seed and the epoch are taken from it. A block shuffle
            needs the same world size, and batches by length the same `batch_size` and `max_tokens`.
            The state of a mix in order loads into any mix that agrees up to its position.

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
        own = {"shuffle": self._options.order_name, **self._dataset_state}
        try:
            require_match(state, own, self._dataset._source)
        except ValueError:
            if not (self._extension and (moved := self._extension.continued(state))):
                raise
            state = moved
        seed, epoch, position = (
            checked_uint64(f"the state's {key}", state.get(key))
            for key in ("seed", "epoch", "position")
        )
        version_1 = state["version"] == 1
        schedule = self._planner.schedule(epoch, self._state_ranks(), version_1).resumed(state)
        self._seed = seed
        self._schedule_state = schedule.state()
        self._version_1_epoch = epoch if version_1 else None
        self._just_loaded = True
        self._move_to(Bookmark(epoch, position))

    def __iter__(self) -> Iterator[Any]:
        self._dataset._require_open()
        return self._deliver()

    def _deliver(self) -> Iterator[Any]:
        # This runs at the first `next`, since trainers call `iter` before they set the epoch.
        dataset = self._dataset
        dataset._require_open()
        processes.refuse_dataloader_worker()
        ranks = self._ranks()
        self._move_to(self._next_start)
        self._just_loaded = False
        loop = self._loop = object()
        seed = self._seed
        epoch, position = self._delivered
        # Where another loop starts if this one stops early.
        after_break: Bookmark | None = Bookmark(epoch + 1 if self._options.shuffle else epoch)
        while position is not None:
            # A forked child has none of the threads, so it starts the rest of the epoch anew.
            process = os.getpid()
            with closing(self._made(seed, epoch, position, ranks)) as made:
                for step, batch in made:
                    position = step.following
                    if self._loop is loop and position is None:
                        self._move_to(Bookmark(epoch + 1))
                    elif self._loop is loop:
                        self._delivered = Bookmark(epoch, position)
                        if after_break:
                            self._next_start, after_break = after_break, None
                    yield batch
                    del batch
                    if position is None or process != os.getpid():
                        break
                    if dataset._closed:
                        dataset._require_open()
                else:
                    position = None
        if self._loop is loop:
            self._move_to(Bookmark(epoch + 1))

    def _made(
        self, seed: int, epoch: int, position: int, ranks: tuple[int, int]
    ) -> Generator[Made]:
        """The steps from `position` on, each with its batch."""
        dataset, options = self._dataset, self._options
        settings = dataset._settings
        threads = self._threads()
        source = dataset._source
        # Records that have no index yet can be read in order without one.
        is_uncounted = isinstance(source, StoredRows) and source.count is None
        if is_uncounted and not (options.shuffle or options.pad_last) and options.by_length is None:
            in_order = InOrder(0, options.batch_size, *ranks, bool(options.drop_last))
            steps = read_uncounted(source, in_order, position)
        else:
            source = self._planner.source_in(self._mix_epoch(epoch))
            planned = self._schedule(epoch, ranks).steps(seed, epoch, position)
            steps = read_ahead(source, planned, threaded=options.prefetch > 0, threads=threads)
        pipeline = Pipeline(
            source=source,
            settings=settings,
            path=dataset._path,
            bare=dataset._bare,
            batch_size=self._planner.usual_size(epoch),
            pad_last=options.pad_last,
            fits_budget=options.max_tokens is not None,
            transform=self._thread_work(),
            prefetch=options.prefetch,
            threads=threads,
            seed=seed,
            epoch=epoch,
        )
        # Each loop leaves its memory to the next.
        pipeline.recycler = self._recycler = self._recycler or Recycler(pipeline.depth + 2)
        return pipeline.batches(steps)

    def _thread_work(self) -> Transform | None:
        """What the prefetch threads do to a batch once they have read it."""
        return self._options.transform

"""`Batches`: epochs, ranks and resume."""

import inspect
import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple, Protocol

from fastload._batching import processes
from fastload._batching.padding import VALID
from fastload._batching.pipeline import Made, Pipeline, Transform
from fastload._batching.readahead import read_ahead, read_uncounted
from fastload._batching.row_groups import GroupShuffle, group_edges
from fastload._batching.schedules import BlockShuffle, GlobalShuffle, InOrder, run_length
from fastload._batching.state import STATE_VERSION, identifying_state, require_match
from fastload._core.machine import available_cpus, default_threads
from fastload._core.options import Settings
from fastload._core.rows import RowSource
from fastload._core.schedule import Schedule
from fastload._kernels.memory import Recycler
from fastload._stages.staged import has_stages
from fastload._values.arrays import Int64s, whole_number
from fastload._values.lazy import lazy
from fastload._values.types import Shuffle
from fastload._views import EndToEnd, Windows
from fastload._views.epochs import in_epoch

PICKLE_VERSION = 1
# What a state calls each kind of shuffle.
SHUFFLE_NAMES: dict[Shuffle, str] = {False: "none", True: "global", "blocks": "blocks"}


class Batchable(Protocol):
    """What `Batches` needs of `Dataset`, which lies in a higher layer."""

    _settings: Settings
    _bare: bool
    _path: str | None
    _closed: bool
    _source: RowSource

    def __len__(self) -> int: ...

    def _require_open(self) -> None: ...


class Options(NamedTuple):
    """The arguments of `Batches`. Pickles hold these names."""

    batch_size: int
    shuffle: Shuffle
    drop_last: bool | None
    pad_last: bool
    rank: int | None
    world_size: int | None
    transform: Transform | None
    prefetch: int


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
    ) -> None:
        if not hasattr(ds, "_require_open"):
            kind = type(ds).__name__
            raise TypeError(f"ds must be a fastload Dataset, which fl.open makes, not {kind}")
        if shuffle not in tuple(SHUFFLE_NAMES):
            raise ValueError(f'shuffle is False, True or "blocks", not {shuffle!r}')
        if drop_last and pad_last:
            raise ValueError("give drop_last=True or pad_last=True, but not both")
        if transform is not None and not _takes_two(transform):
            raise ValueError("transform must be a function of (batch, rng)")
        ds._require_open()
        if pad_last and not ds._bare and VALID in ds._source.schema:
            raise ValueError(f'pad_last adds a field "{VALID}", but the dataset already has one')
        self._dataset = ds
        self._options = Options(
            whole_number("batch_size", batch_size, 1),
            shuffle if isinstance(shuffle, str) else bool(shuffle),
            None if drop_last is None else bool(drop_last),
            bool(pad_last),
            None if rank is None else whole_number("rank", rank),
            None if world_size is None else whole_number("world_size", world_size, 1),
            transform,
            whole_number("prefetch", prefetch),
        )
        self._seed = _word("seed", seed)
        # The schedule's part of the state that was loaded.
        self._schedule_state: dict[str, object] = {}
        # The epoch, if any, that began under a release whose states have version 1, and so keeps
        # that release's records and order.
        self._version_1_epoch: int | None = None
        # Whether nothing has happened since `load_state_dict`.
        self._just_loaded = False
        self._move_to(Bookmark(0))
        self._check_ranks()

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

    def _new_schedule(self, ranks: tuple[int, int], version_1: bool) -> Schedule:
        options, length = self._options, len(self._dataset)
        sizes = (length, options.batch_size, *ranks, bool(options.drop_last), options.pad_last)
        if options.shuffle == "blocks" and (version_1 or not self._rows_overlap):
            run = run_length(length, self._record_size, ranks[1])
            if self._group_edges is not None:
                return GroupShuffle(*sizes, run, edges=self._group_edges)
            return BlockShuffle(*sizes, run)
        return GlobalShuffle(*sizes) if options.shuffle else InOrder(*sizes)

    def _schedule(self, epoch: int, ranks: tuple[int, int]) -> Schedule:
        schedule = self._new_schedule(ranks, epoch == self._version_1_epoch)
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
    def _record_size(self) -> int:
        return self._dataset._source.record_size()

    @lazy
    def _group_edges(self) -> Int64s | None:
        return group_edges(self._dataset._source)

    @lazy
    def _rows_overlap(self) -> bool:
        """Whether neighbouring rows are mostly the same values, so that runs of them hardly mix."""
        views = [v for v in self._dataset._source.lineage() if isinstance(v, Windows | EndToEnd)]
        return any(view.size > 2 * view.step for view in views)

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
            state = _migrated(state)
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
        epoch = _word("epoch", epoch)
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
        return {
            "version": 1 if epoch == self._version_1_epoch else STATE_VERSION,
            "seed": self._seed,
            "shuffle": SHUFFLE_NAMES[self._options.shuffle],
            "epoch": epoch,
            "position": position,
            **self._dataset_state,
            **self._schedule(epoch, self._state_ranks()).state(),
        }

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
        own = {"shuffle": SHUFFLE_NAMES[self._options.shuffle], **self._dataset_state}
        require_match(state, own, self._dataset._source)
        seed, epoch, position = (
            _word(f"the state's {key}", state.get(key)) for key in ("seed", "epoch", "position")
        )
        version_1 = state["version"] == 1
        schedule = self._new_schedule(self._state_ranks(), version_1).resumed(state)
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
        if source.count is None and not (options.shuffle or options.pad_last):
            in_order = InOrder(0, options.batch_size, *ranks, bool(options.drop_last))
            steps = read_uncounted(source, in_order, position)
        else:
            mix_epoch = 0 if epoch == self._version_1_epoch else epoch
            source = in_epoch(source, mix_epoch, settings)
            planned = self._schedule(epoch, ranks).steps(seed, epoch, position)
            steps = read_ahead(source, planned, threaded=options.prefetch > 0, threads=threads)
        pipeline = Pipeline(
            source=source,
            settings=settings,
            path=dataset._path,
            bare=dataset._bare,
            batch_size=options.batch_size,
            pad_last=options.pad_last,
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


def _migrated(old: dict[str, Any]) -> dict[str, Any]:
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

"""From steps to batches: reading them, and transforming them, on the pool's threads."""

import pickle
import random
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from fastload._batching.bundles import batches_of, bundled, most_steps
from fastload._batching.padding import with_valid
from fastload._batching.readahead import Fetched
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, RowSource, take
from fastload._core.schedule import Step
from fastload._core.stage import StageContext
from fastload._kernels.executor import Executor
from fastload._kernels.memory import Recycler
from fastload._stages.staged import has_stages
from fastload._tables.user import runs_user_code
from fastload._values.arrays import row_array
from fastload._views.padded import pads_apart

Transform = Callable[[Any, np.random.Generator], object]
# A step, and its batch.
Made = tuple[Step, Any]

# Each thread reads a batch of its own while they all fit in this many bytes. Threads share the
# reading of larger ones, so that memory doesn't grow with their number.
READ_AT_ONCE = 64 << 20


@dataclass
class Pipeline:
    """What makes the batches of one loop."""

    source: RowSource
    settings: Settings
    # The first file, for messages.
    path: str | None
    # Whether the source has one column, which the dataset gives without a dict.
    bare: bool
    batch_size: int
    pad_last: bool
    fits_budget: bool
    transform: Transform | None
    prefetch: int
    threads: int
    seed: int
    epoch: int
    recycler: Recycler | None = None

    def __post_init__(self) -> None:
        # Asking the size of records that have no index would scan them.
        uncounted = self.source.count is None
        stored_size = 0 if uncounted else self.source.record_size()
        batch_bytes = self.batch_size * max(1, stored_size, self.source.new_bytes(1, {}))
        self.staged = has_stages(self.source)
        self.reads_run_code = runs_user_code(self.source)
        # Whether making a batch calls a function of the user's.
        self.calls_user = bool(self.transform) or self.reads_run_code
        # A function or a stage is the work that threads should share, a batch at a time.
        alone = self.calls_user or self.staged or uncounted or not self.prefetch
        alone = alone or not pads_apart(self.source)
        self.most_steps = 1 if alone else most_steps(self.source, self.batch_size, batch_bytes)
        self.depth = self._depth(self.most_steps * batch_bytes)
        # A stage shares out its own work, and so does a read if some threads have no batch.
        shares = self.staged or self.depth < self.threads
        self.read_threads = None if shares and self.prefetch else 1

    def _depth(self, bundle_bytes: int) -> int:
        """How many bundles may have been begun and not yet delivered."""
        if not self.prefetch or (self.calls_user and self.prefetch == 1):
            return self.prefetch
        if self.calls_user:
            at_work = self.threads
        elif self.staged:
            at_work = 1
        else:
            at_work = min(self.threads, READ_AT_ONCE // bundle_bytes)
        # With one more, a thread that finishes a bundle can begin another without a wait.
        spare = 1 if self.threads > 1 else 0
        return max(self.prefetch, at_work) + spare

    def batches(self, steps: Iterator[Fetched]) -> Generator[Made]:
        """Each step with its batch, in order."""
        if self.calls_user and self.prefetch:
            yield from self._watched(steps)
            return
        make = self._make if self.transform else self._read
        with closing(self._executor(steps, make)) as bundles:
            yield from chain.from_iterable(bundles)

    def _watched(self, steps: Iterator[Fetched]) -> Iterator[Made]:
        """The first batch is made alone, to see whether a function draws from a global generator.

        If one does, it is called on the consumer's thread when its batch is asked for. Only then
        do the draws come in the same order, among the consumer's own, as without threads.
        """
        first = next(steps, None)
        if first is None:
            return
        before = _global_generators()
        batch = self._read(first)
        between = _global_generators()
        waiting = [(first[0], self._transform(first[0], batch))]
        draws = _global_generators() != between
        del first, batch
        if self.reads_run_code and between != before:
            yield waiting.pop()
            yield from ((fetched[0], self._make(fetched)) for fetched in steps)
            return
        with closing(self._executor(steps, self._read if draws else self._make)) as bundles:
            next(bundles)
            yield waiting.pop()
            if not draws:
                yield from chain.from_iterable(bundles)
                return
            for step, batch in chain.from_iterable(bundles):
                yield step, self._transform(step, batch)

    def _executor(self, steps: Iterator[Fetched], make: Callable[[Fetched], Any]) -> Executor:
        """It gives each bundle's steps and batches, after an empty one that sets threads going."""

        def work(bundle: list[Fetched], _: object) -> Iterable[Made]:
            return batches_of(bundle, make) if bundle else ()

        bundles: Iterable[list[Fetched]] = bundled(steps, self.most_steps, self.threads)
        if not self.prefetch:
            return Executor(bundles, work, 0, 1)
        if self.calls_user:
            return Executor(chain([[]], bundles), work, self.threads, self.depth, False)
        # A consumer that would only wait makes a batch instead. That takes the place of a thread,
        # and saves putting the consumer to sleep and waking it for every batch.
        return Executor(bundles, work, max(1, self.threads - 1), self.depth, self.threads > 1)

    def _make(self, fetched: Fetched) -> Any:
        return self._transform(fetched[0], self._read(fetched))

    def _transform(self, step: Step, batch: Any) -> Any:
        if not self.transform:
            return batch
        # Words of a fixed width, since numpy would let a large seed run into the epoch.
        key = np.array([self.seed, self.epoch, step.position], "<u8").view("<u4")
        return self.transform(batch, np.random.default_rng(key))

    def _read(self, fetched: Fetched) -> Any:
        step, prefetched = fetched
        rows = numbers = step.rows
        if step.filler is not None:
            rows = np.concatenate([row_array(step.rows), step.filler])
            # A filler's random choices are not those of the record that it copies.
            numbers = np.concatenate([row_array(step.rows), step.filler + self.source.index()])
        stages = StageContext(self.seed, self.epoch, numbers, may_shrink=True)
        budget = Budget(self.settings.limit, self.path)
        context = Context(
            budget, self.read_threads, self.recycler, prefetched=prefetched, stages=stages
        )
        context.cuts = step.cuts
        context.fits_budget = self.fits_budget
        columns = take(self.source, rows, context)
        if self.pad_last:
            stages.warn_of_losses()
            if self.bare:
                columns = {"data": columns.popitem()[1]}
            return with_valid(columns, len(rows), len(step.rows), stages.lost_positions())
        if stages.lost:
            columns = stages.without_lost(columns)
        return columns.popitem()[1] if self.bare else columns


def _global_generators() -> bytes:
    """The states of Python's, numpy's and torch's."""
    states = [random.getstate(), np.random.get_state(legacy=False)]
    if torch := sys.modules.get("torch"):
        states.append(torch.get_rng_state().numpy())
    return pickle.dumps(states)

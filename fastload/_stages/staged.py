"""`Staged`, the row source that applies stages to the records of any other."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

from fastload._core.machine import available_cpus
from fastload._core.options import SMALL_JOB, Budget, Settings
from fastload._core.rows import (
    Context,
    Places,
    Rows,
    RowSource,
    SameRows,
    Targets,
    listed,
    pieces,
    take,
)
from fastload._core.schema import Columns, Name, label, merged
from fastload._core.stage import (
    BadRecordError,
    BadValueError,
    LostRecord,
    RandomKeys,
    Stage,
    StageContext,
    Task,
)
from fastload._kernels.executor import for_each
from fastload._values.arrays import Int64s, row_array
from fastload._values.errors import CheckError, FormatError, LimitError
from fastload._values.ragged import unnest

# About this many stored bytes are in memory at a time.
PIECE_SIZE = 8 << 20
# Work is counted in bytes copied. A thread does this much between visits to Python.
TASK_COST = 64 << 20
# Records differ in cost, so each thread gets several tasks, and all finish at about one time.
TASKS_EACH = 4
# In batches it needs fewer, since a thread that finishes early goes on to the next batch.
TASKS_EACH_IN_BATCHES = 2


class Assignment(NamedTuple):
    """A stage's task, with each record's row in the parent and its position in the result."""

    stage: Stage
    task: Task
    rows: Int64s
    positions: Int64s


class Staged(SameRows):
    """The records of `parent` and what `stages` make of them, or just the fields in `names`.

    Every stage sees the stored fields. To work on another stage's output, stack two of these.
    """

    def __init__(
        self,
        parent: RowSource,
        stages: Sequence[Stage],
        settings: Settings,
        names: Collection[Name] | None = None,
    ) -> None:
        super().__init__(parent)
        self.stages = stages
        self.settings = settings
        # The stage that makes each field. The other fields are passed on as they are stored.
        self.makers = {name: stage for stage in stages for name in stage.outputs}
        schema = parent.schema | {name: stage.outputs[name] for name, stage in self.makers.items()}
        self.schema = {name: schema[name] for name in schema if names is None or name in names}
        self.is_random = any(stage.is_random for stage in stages)
        self.stored_size = max(1, parent.record_size())
        self.cost = self.stored_size * max(stage.cost for stage in stages) + self.new_bytes(1, {})

    def only(self, names: Collection[Name]) -> RowSource:
        stages = [stage for stage in self.stages if any(name in names for name in stage.outputs)]
        needed = {name for name in names if name not in self.makers}
        needed.update(name for stage in stages for name in stage.inputs)
        parent = self.parents[0].only(needed)
        return Staged(parent, stages, self.settings, names) if stages else parent

    def read(self, rows: Rows, targets: Targets, places: Places, context: Context) -> Columns:
        shared = context.stages = context.stages or StageContext()
        if self.is_random:
            shared.draw_seed()
        threads = 1
        if len(rows) * self.cost >= SMALL_JOB:
            threads = context.threads or self.settings.threads or available_cpus()
        ragged: dict[Name, list[Any]] = {k: [] for k, column in self.schema.items() if column.depth}

        def work(assignment: Assignment, _: object) -> tuple[Columns, list[LostRecord]]:
            columns = assignment.stage.apply(assignment.task)
            lost = self._lost(assignment, shared) if assignment.task.failures else []
            if context.progress:
                context.progress(len(assignment.rows) / len(self.stages))
            return columns, lost

        assignments = self._assignments(rows, targets, places, context, shared, ragged, threads)
        for columns, lost in for_each(assignments, work, min(threads, len(rows))):
            shared.lost += lost
            for name in columns.keys() & ragged.keys():
                context.budget.spend(unnest(columns[name])[1].nbytes)
                ragged[name].append(columns[name])
        return {name: self._joined(name, parts) for name, parts in ragged.items()}

    def _assignments(
        self,
        rows: Rows,
        targets: Targets,
        places: Places,
        context: Context,
        shared: StageContext,
        ragged: dict[Name, list[Any]],
        threads: int,
    ) -> Iterator[Assignment]:
        """One thread at a time reads the next piece, so streams are read in order."""
        task_length = 1 + TASK_COST // self.cost
        if threads > 1:
            tasks = threads * (TASKS_EACH if shared.rows is None else TASKS_EACH_IN_BATCHES)
            task_length = min(task_length, max(1, -(-len(rows) // tasks)))
        piece_length = max(threads, PIECE_SIZE // self.stored_size)
        place_count = next((len(targets[k]) for k in self.schema if k in targets), 0)
        for piece, piece_places in pieces(*_with_each_place(rows, places), piece_length):
            assert not isinstance(piece_places, int)
            positions, numbers = shared.identify(piece_places, place_count)
            with shared.within(positions, numbers) as inner:
                own = replace(context, stages=inner)
                stored = self._read_piece(piece, piece_places, targets, ragged, own)
            piece_rows = listed(piece, 0)[0]
            # Even no rows make a task, since a ragged result needs its type.
            for at in range(0, max(1, len(piece)), task_length):
                some = slice(at, at + task_length)
                keys = RandomKeys(shared.seed or 0, shared.epoch, numbers[some])
                for stage in self.stages:
                    records = {name: stored[name][some] for name in stage.inputs}
                    task = Task(records, keys, targets, piece_places[some])
                    yield Assignment(stage, task, piece_rows[some], positions[some])

    def _read_piece(
        self,
        rows: Rows,
        places: Int64s,
        targets: Targets,
        ragged: dict[Name, list[Any]],
        context: Context,
    ) -> Columns:
        """Read some stored records, and pass on the fields that no stage replaces."""
        # The stages' inputs are no part of the result, so they don't count towards its limit.
        budget = Budget(Settings().limit, context.budget.path)
        own = replace(context, budget=budget, used=False, progress=None)
        try:
            stored = take(self.parents[0], rows, own)
        except CheckError as error:
            # Its index counts from the start of the piece, and must count from that of the result.
            size = prod(self.parents[0].schema[error._field].shape)
            if error._field in ragged:
                index = error.index + sum(unnest(part)[1].size for part in ragged[error._field])
            else:
                index = int(places[error.index // size]) * size + error.index % size
            raise CheckError(index, error.value, error._message) from None
        for name in self.schema.keys() - self.makers.keys():
            if name in ragged:
                context.budget.spend(unnest(stored[name])[1].nbytes)
                ragged[name].append(stored[name])
            else:
                targets[name][places] = stored[name]
        return stored

    def _joined(self, name: Name, parts: list[Any]) -> Any:
        if name in self.makers:
            return self.makers[name].join(name, parts)
        return merged(self.schema[name], parts)

    def _lost(self, assignment: Assignment, shared: StageContext) -> list[LostRecord]:
        """The records that a task failed on. The first is raised, unless they may be left out."""
        name = assignment.stage.inputs[0]
        lost = []
        for i, failure in sorted(assignment.task.failures.items()):
            error = blamed(self.parents[0], int(assignment.rows[i]), name, failure)
            if isinstance(failure, BadValueError):
                raise CheckError(failure.index, failure.value, str(error))
            self.settings.damage.admit(error)
            if not shared.may_shrink:
                error.add_note("Only batches, and load without out=, can leave a record out.")
                raise error
            size = unnest(assignment.task.records[name][i : i + 1])[1].nbytes
            lost.append(LostRecord(int(assignment.positions[i]), error, size))
        return lost


def has_stages(source: RowSource) -> bool:
    """Whether reading is work for many threads, whose result depends on what is read together."""
    return any(isinstance(each, Staged) for each in source.lineage())


def blamed(source: RowSource, row: int, name: Name, failure: BadRecordError) -> FormatError:
    """The error for a bad record, which says where it is stored."""
    where = [] if name is None else [label(name)]
    if key := source.key_of(row):
        where.append(f"key {key!r}")
    problem = f"in {' of '.join(where)}, {failure}." if where else f"{failure}."
    kind = LimitError if failure.is_limit else FormatError
    location = source.location(row)
    return location.error(problem, kind) if location else kind(problem, None, row)


def _with_each_place(rows: Rows, places: Places) -> tuple[Rows, Int64s]:
    """The same request, with a place for each row. A range stays one, since it reads faster."""
    if not isinstance(rows, range):
        rows, places = listed(rows, places)
    if isinstance(places, int):
        return rows, row_array(range(places, places + len(rows)))
    return rows, places

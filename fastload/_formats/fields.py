"""What a format's reader returns, and what can be learnt from that without knowing the format."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from fastload._core.conversion import Output
from fastload._core.damage import DamagePolicy, Losses
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, StoredRows, take
from fastload._core.schema import Name
from fastload._core.source import ByteSource
from fastload._values.errors import FormatError

# Row sources that hold the same fields, end to end. There are several if files store them
# differently, or if a reader makes one for each file.
Group = Sequence[StoredRows]
# Each field's group, and its name there. The fields of one group are read together.
Fields = Mapping[Name, tuple[Group, Name]]
# The fields that will be read, or None for all of them.
Wanted = Collection[Name] | None
# Part of what `fastload info --json` prints.
Facts = dict[str, Any]
# Hears what share of the work is done, perhaps on another thread.
Progress = Callable[[float], object]

# A check reads about this many bytes at a time.
STEP_SIZE = 32 << 20


class Contents(NamedTuple):
    fields: Fields
    # If the schema had to be inferred: the `format=` that would have declared it.
    inferred: Any = None
    # Whether the schema comes from the first records only, so that a read may raise `WrongGuess`.
    guessed: bool = False
    # The fields that are known to hold encoded images.
    images: Collection[Name] = ()


class Findings(NamedTuple):
    """The number of good records, and what is wrong with the rest."""

    records: int
    problems: list[FormatError]


def fields_of(group: Group) -> dict[Name, tuple[Group, Name]]:
    return {name: (group, name) for name in group[0].columns}


def groups_of(fields: Fields) -> list[Group]:
    return list({id(group): group for group, _ in fields.values()}.values())


def side_by_side(findings: Sequence[Findings]) -> Findings:
    """The findings for a file, from those for the parts that hold its fields."""
    records = max((each.records for each in findings), default=0)
    return Findings(records, [problem for each in findings for problem in each.problems])


def end_to_end(findings: Sequence[Findings]) -> Findings:
    records = sum(each.records for each in findings)
    return Findings(records, [problem for each in findings for problem in each.problems])


def share_of(progress: Progress, number: int, parts: int) -> Progress:
    """What one of several equal parts of a job tells its own progress to."""
    return lambda share: progress((number + share) / parts)


def problems_of(losses: Losses, source: ByteSource) -> list[FormatError]:
    problems = sorted(losses.problems, key=lambda problem: problem.offset or 0)
    if more := losses.places - len(problems):
        problems.append(source.error(f"{more:,} more problems are not listed."))
    return problems


def check_rows(stored: StoredRows, source: ByteSource, progress: Progress) -> Findings:
    """Read every record, and keep none. The records of a step that fails don't count as good."""
    rows = stored.plan([Output(name, name, column) for name, column in stored.columns.items()])
    count = rows.index()
    step = 1 + STEP_SIZE // max(1, rows.record_size())
    losses, limit = Losses(DamagePolicy.SKIP), Settings().limit
    for start in range(0, count, step):
        some = range(start, min(start + step, count))
        try:
            take(rows, some, Context(Budget(limit, source.path)))
        except FormatError as error:
            losses.report(error, 0, len(some))
        progress(some.stop / count)
    return Findings(count - losses.records, problems_of(losses, source))


def field_facts(stored: StoredRows, count: int | None) -> list[Facts]:
    """Describe each field of rows that number `count`, if that is known."""
    facts = []
    for name, column in stored.columns.items():
        shape = column.schema[1]
        field = {"name": name, "dtype": column.type_name, "records": count, "shape": shape}
        if stored.scalar:
            facts.append(field | {"records": None, "rank": 0})
        else:
            facts.append(field | {"rank": 1 + len(shape)})
    return facts

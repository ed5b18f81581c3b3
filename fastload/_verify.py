"""`verify`: read everything, keep nothing, and list what is wrong."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastload._engine.settings import Settings
from fastload._io.inputs import Input
from fastload._opening import all_inputs, open_source, resolve
from fastload._values.errors import FormatError


@dataclass(frozen=True)
class Report:
    """What `verify` found: the number of good `records`, and `problems` as `FormatError`s.

    >>> fl.verify(bytes(5), format=fl.Layout("<u2")).records
    2
    """

    records: int
    problems: list[FormatError]

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems


def verify(source: Any, *, format: Any = None) -> Report:
    """Check each file of `source` from end to end, in bounded memory.

    Bad data never raises: an unrecognised file is a problem like any other.

    >>> fl.save("whole.npy", np.arange(10))
    >>> fl.verify("whole.npy")
    Report(records=10, problems=[])
    """
    resolved = resolve(source)
    if isinstance(resolved, dict):
        formats = format if isinstance(format, dict) else dict.fromkeys(resolved, format)
        parts = [_joined(all_inputs(part), formats.get(name)) for name, part in resolved.items()]
        problems = [problem for part in parts for problem in part.problems]
        counts = {name: part.records for name, part in zip(resolved, parts, strict=True)}
        if not problems and len(set(counts.values())) > 1:
            problems.append(FormatError(f"the columns differ in length: {counts}."))
        return Report(min(counts.values()), problems)
    return _joined(all_inputs(resolved), format)


def _joined(inputs: list[Input], format: Any) -> Report:
    reports = [verify_input(each, format) for each in inputs]
    return Report(sum(r.records for r in reports), [p for r in reports for p in r.problems])


def verify_input(
    source: Input, format: Any, progress: Callable[[float], object] | None = None
) -> Report:
    """`progress` hears what share of the input has been read."""
    settings = Settings(skip=True, verifying=True, progress=progress)
    records, problems = 0, []
    try:
        fields = open_source([source], format, "auto", settings).fields
        for table in dict.fromkeys(table for table, _ in fields.values()):
            records = max(records, table.index())
            for losses in table.losses:
                problems += sorted(losses.problems, key=lambda problem: problem.offset or 0)
                if more := losses.places - len(losses.problems):
                    problems.append(source.error(f"{more:,} more problems are not listed."))
    except FormatError as error:
        problems.append(error)
    finally:
        source.close()
    return Report(records, problems)

"""What happens at a bad record: an error, or with `on_error="skip"`, a tally for one warning."""

from dataclasses import dataclass, field

from fastload._values.errors import FormatError, printable
from fastload._values.warn import warn_of_loss

# `verify` lists this many problems of a file, and counts the rest.
MOST_KEPT = 10_000


@dataclass
class Losses:
    """One file's damage."""

    skip: bool
    records: int = 0
    size: int = 0
    places: int = 0
    problems: list[FormatError] = field(default_factory=list)

    def admit(self, error: FormatError) -> None:
        """Return only if the damage is to be passed over."""
        if not self.skip:
            raise error

    def report(self, error: FormatError, size: int, records: int = 1) -> None:
        self.admit(error)
        self.records += records
        self.size += size
        self.places += 1
        if len(self.problems) < MOST_KEPT:
            self.problems.append(error)

    def warn(self) -> None:
        if not self.places:
            return
        first = self.problems[0]
        message = (
            f"{printable(first.path or 'the input')}: skipped {self.records:,} damaged or cut-off "
            f"record{'s' * (self.records != 1)} ({self.size:,} bytes). The first problem: "
            f"{FormatError(first._problem, None, first.record, first.offset)}"
        )
        warn_of_loss(message)


STRICT = Losses(skip=False)

"""What happens at a bad record: an error, or with `on_error="skip"`, a tally for one warning."""

from dataclasses import dataclass, field
from enum import Enum

from fastload._values.errors import ChangedError, FormatError, printable
from fastload._values.warn import warn_of_loss

# `verify` lists this many problems of a file, and counts the rest.
MOST_KEPT = 10_000


class DamagePolicy(Enum):
    """What a call does about damage. It is the one place that decides between raising and going on.

    A source whose length depends on what is left out asks `skips`, to look for damage beforehand.
    """

    RAISE = "raise"
    SKIP = "skip"
    # Go on as SKIP does, but also object to what a reader can ignore, and keep no index.
    VERIFY = "verify"

    @property
    def skips(self) -> bool:
        return self is not DamagePolicy.RAISE

    @property
    def verifies(self) -> bool:
        return self is DamagePolicy.VERIFY

    def admit(self, error: Exception) -> None:
        """Return only if the damage is to be passed over."""
        if self is DamagePolicy.RAISE or isinstance(error, ChangedError):
            raise error

    def pass_over(self, error: Exception) -> None:
        """The same, for something that is no record and so gets a warning of its own."""
        self.admit(error)
        warn_of_loss(str(error))


@dataclass
class Losses:
    """One file's damage."""

    policy: DamagePolicy
    records: int = 0
    size: int = 0
    places: int = 0
    problems: list[FormatError] = field(default_factory=list)

    def report(self, error: FormatError, size: int, records: int = 1) -> None:
        self.policy.admit(error)
        self.records += records
        self.size += size
        self.places += 1
        if len(self.problems) < MOST_KEPT:
            self.problems.append(error)

    def warn(self) -> None:
        if not self.places:
            return
        first = self.problems[0]
        records = "record" if self.records == 1 else "records"
        message = (
            f"{printable(first.path or 'the input')}: skipped {self.records:,} damaged or cut-off "
            f"{records} ({self.size:,} bytes). The first problem: "
            f"{FormatError(first._problem, None, first.record, first.offset)}"
        )
        warn_of_loss(message)


STRICT = Losses(DamagePolicy.RAISE)

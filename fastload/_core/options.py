"""The options that hold for a whole call or dataset, and the memory that a result may take."""

from collections.abc import Callable
from dataclasses import dataclass

from fastload._core.damage import DamagePolicy
from fastload._core.fill import NO_FILL, Fill
from fastload._core.machine import default_threads, memory_limit
from fastload._core.source import SourceCache
from fastload._values.arrays import whole_number
from fastload._values.errors import LimitError

# Below this many bytes, starting a thread costs more than it saves.
SMALL_JOB = 4 << 20
# Remote reads mostly wait, so this many large ones are under way, however few the processors.
READS_AT_ONCE = 8


@dataclass(slots=True)
class Settings:
    threads: int | None = None
    damage: DamagePolicy = DamagePolicy.RAISE
    max_bytes: int | None = None
    cache: SourceCache | None = None
    # Hears how many more records are done or, when verifying, what share of the file is.
    progress: Callable[[float], object] | None = None
    # The least share of the selected fields' bytes that the result will hold. It lets a scan give
    # up on a stream that inflates past the limit.
    share: float = 0
    # Whether each file is one record.
    stack: bool = False
    fill: Fill = NO_FILL

    @classmethod
    def of(cls, threads: int | None, on_error: str, max_bytes: int | None = None) -> "Settings":
        if on_error not in ("raise", "skip"):
            raise ValueError(f'on_error is "raise" or "skip", not {on_error!r}')
        return cls(
            None if threads is None else whole_number("threads", threads, 1),
            DamagePolicy(on_error),
            None if max_bytes is None else whole_number("max_bytes", max_bytes),
        )

    @property
    def limit(self) -> int:
        return memory_limit() if self.max_bytes is None else self.max_bytes

    def threads_for(self, size: int, in_flight: int = 1) -> int:
        """The threads for a job of `size` bytes, on sources that want so many reads in flight."""
        if self.threads or size < SMALL_JOB:
            return self.threads or 1
        return max(default_threads(), min(in_flight, READS_AT_ONCE))


@dataclass(slots=True)
class Budget:
    """The bytes that one result may take."""

    limit: int
    path: str | None = None
    spent: int = 0

    def require(self, size: int) -> None:
        if self.spent + size > self.limit:
            raise self.error(self.spent + size, f"the limit is {self.limit:,} (max_bytes)")

    def spend(self, size: int) -> None:
        self.require(size)
        self.spent += size

    def error(self, size: int, reason: str) -> LimitError:
        return LimitError(
            f"the result needs at least {size:,} bytes, but {reason}. "
            "Read part of it with rows=, or in batches with fastload.open.",
            self.path,
        )

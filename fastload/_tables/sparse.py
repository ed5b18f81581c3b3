"""Scanning a large local file without reading the bulk of its records."""

from collections.abc import Callable

from fastload._core.source import Seekable
from fastload._kernels.executor import checkpoint
from fastload._kernels.origin import Origin
from fastload._storage.tape import CHUNK, Tape
from fastload._tables.shards import Variable
from fastload._values.arrays import BYTE


class _SkimmingTape(Tape):
    """Its `data` has every byte in its place, but those that `skim` passes over hold anything."""

    def __init__(
        self, file: Seekable, offset: int, skim: Callable[[Origin, memoryview, int], bool]
    ) -> None:
        super().__init__(file)
        self.file, self.offset, self.skim, self.skims = file, offset, skim, True

    def fill(self, wanted: int) -> bool:
        if self.skims and len(self.data) < wanted and not self.ended:
            assert self.file.origin
            checkpoint()
            left = self.file.size - self.offset
            size = min(left, max(4 * CHUNK, 2 * wanted))
            self.data, self.ended = self.buffers.allocate((size,), BYTE).data, size == left
            self.skims = self.skim(self.file.origin, self.data, self.offset)
            if not self.skims:
                self.stream = self.file.open(self.offset + size)
        return super().fill(wanted)

    def fraction(self) -> float:
        return self.offset / self.file.size


def skimming(shard: Variable) -> Tape | None:
    """A tape that skims, if the format and the source allow one."""
    file = shard.source
    if not (shard.skim and isinstance(file, Seekable) and file.origin and file.origin.inode):
        return None
    if file.size <= CHUNK or file.content is not None or file.failure:
        return None
    return _SkimmingTape(file, shard.offset, shard.skim)

"""Scanning a large local file without reading the bulk of its records."""

from collections.abc import Callable

from fastload._core.source import Seekable
from fastload._kernels.executor import checkpoint
from fastload._kernels.origin import Origin
from fastload._storage.tape import CHUNK, Tape
from fastload._tables.shards import FramedShard
from fastload._values.arrays import BYTE


class _SparseTape(Tape):
    """Its `data` has every byte in its place, but those that are passed over hold anything."""

    def __init__(
        self, file: Seekable, offset: int, read_sparsely: Callable[[Origin, memoryview, int], bool]
    ) -> None:
        super().__init__(file)
        self.file, self.offset = file, offset
        self.read_sparsely = read_sparsely
        self.sparse = True

    def fill(self, wanted: int) -> bool:
        if self.sparse and len(self.data) < wanted and not self.ended:
            assert self.file.origin
            checkpoint()
            left = self.file.size - self.offset
            size = min(left, max(4 * CHUNK, 2 * wanted))
            self.data = self.buffers.allocate((size,), BYTE).data
            self.ended = size == left
            self.sparse = self.read_sparsely(self.file.origin, self.data, self.offset)
            if not self.sparse:
                self.stream = self.file.open(self.offset + size)
        return super().fill(wanted)

    def fraction(self) -> float:
        return self.offset / self.file.size


def sparse_tape(shard: FramedShard) -> Tape | None:
    """A tape that reads sparsely, if the format and the source allow one."""
    file = shard.source
    if not (
        shard.read_sparsely and isinstance(file, Seekable) and file.origin and file.origin.inode
    ):
        return None
    if file.size <= CHUNK or file.content is not None or file.failure:
        return None
    return _SparseTape(file, shard.offset, shard.read_sparsely)

"""Local files. The kernels open, map and watch them; see _kernels/origin.pyx."""

import os

from fastload._core.source import Seekable
from fastload._kernels.memory import Recycler
from fastload._kernels.origin import Inode, Origin
from fastload._kernels.tfrecord import crc32c
from fastload._values.arrays import BYTE
from fastload._values.errors import ChangedError, FormatError

# A file up to this size is read whole when its format is told, which saves opening it again.
SMALL_FILE = 192 << 10
BLOCK = 2 << 20
SAMPLES, SAMPLE_SIZE = 8, 4096


class Allowance:
    """The memory for the small files that one load holds at a time."""

    left = 16 << 20
    _block = memoryview(bytearray())
    _blocks: Recycler | None = None

    def take(self, size: int) -> memoryview:
        self.left -= size
        if size > len(self._block):
            # The first file is often the only one. Many share a huge page, and so one fault.
            block_size = BLOCK if self._blocks else size
            self._blocks = self._blocks or Recycler(8)
            self._block = self._blocks.allocate((block_size,), BYTE).data
        taken, self._block = self._block[:size], self._block[size:]
        return taken


class File(Seekable):
    """The file at `location`, which messages call `path`."""

    inode: Inode
    origin: Origin

    def __init__(self, location: str, path: str | None, allowance: Allowance | None = None) -> None:
        self.path, self.allowance = path, allowance
        self.inode = Inode(location, path, ChangedError)
        self.origin = Origin(self.inode)
        self.size = self.origin.size

    def peek(self, size: int) -> tuple[bytes, FormatError | None]:
        allowance = self.allowance
        if allowance and self.content is None and self.size <= SMALL_FILE <= allowance.left:
            self.origin.readinto(content := allowance.take(self.size), 0)
            self.content, self.origin = content, Origin(content)
        return self.origin.read(size, 0), None

    def forget(self) -> None:
        if self.allowance and self.content is not None:
            self.content, self.origin = None, Origin(self.inode)
            self.allowance.left += self.size

    def beside(self, name: str) -> "File":
        paths = (self.inode.location, self.path or "")
        file = File(*(os.path.join(os.path.dirname(path), name) for path in paths))  # type: ignore[arg-type]
        file.inode.mmap, file.inode.never_kept_open = self.inode.mmap, self.inode.never_kept_open
        return file

    def identity(self) -> tuple[str, str]:
        # The sample is for file systems that keep no true ctime, or a coarse one.
        origin, sample, last = self.origin.opened(), 0, max(0, self.size - SAMPLE_SIZE)
        for offset in sorted({last * k // (SAMPLES - 1) for k in range(SAMPLES)}):
            sample = crc32c(origin.read(SAMPLE_SIZE, offset), sample)
        return os.path.realpath(self.inode.location), repr((self.inode.fingerprint, sample))

    def answer_for(self, original: Inode | None) -> None:
        """Make this a copy of another file: a change to either is then an error."""
        if original:
            self.inode.original = original
            self.inode.mmap, self.inode.never_kept_open = original.mmap, original.never_kept_open

    def close(self) -> None:
        self.inode.close()

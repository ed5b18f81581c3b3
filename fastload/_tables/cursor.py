"""Reading ascending ranges of compressed shards, without unpacking them to disk."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from fastload._core.source import ByteSource, Seekable
from fastload._kernels.executor import Executor
from fastload._kernels.memory import Recycler
from fastload._storage.tape import CHUNK, Tape
from fastload._values.errors import TruncationError

# The shards whose turn is yet to come are inflated this far, each and together.
MOST_AHEAD_EACH = 32 << 20
MOST_AHEAD = 256 << 20


class StreamCursor:
    """A place in some shards. `check_end(k, tape)` is called before it leaves shard k.

    A stream has to be inflated from its start, so threads can only share the work a shard each.
    """

    def __init__(
        self, sources: Sequence[ByteSource], check_end: Callable[[int, Tape], None], threads: int
    ) -> None:
        self.sources, self.check_end, self.threads = sources, check_end, threads
        self.shard = -1
        self.tape: Tape | None = None
        self.later: Iterator[Tape | None] | None = None

    def read(self, shard: int, buffer: memoryview, offset: int) -> bool:
        """Fill `buffer`, unless that would mean going back or the source can do better itself."""
        if not _is_stream(self.sources[shard]):
            return False
        if self.tape and (shard, offset) < (self.shard, self.tape.offset):
            return False
        if not self.tape or shard > self.shard:
            self.finish()
            self.tape = self._begin(shard)
        tape = self.tape
        tape.skip(offset - tape.offset)
        is_whole = tape.readinto(buffer) == len(buffer)
        # Nothing is handed out of a stream that is already known to be damaged.
        if not is_whole or (tape.error and not isinstance(tape.error, TruncationError)):
            self.finish()
            raise self.sources[shard].error("it has fewer records than it had.")
        return True

    def finish(self) -> None:
        tape, self.tape = self.tape, None
        if tape:
            self.check_end(self.shard, tape)

    def _begin(self, shard: int) -> Tape:
        tape = None
        if self.later and shard == self.shard + 1:
            tape = next(self.later)
        elif self.threads > 1:
            rest = self.sources[shard + 1 :]
            size = min(MOST_AHEAD_EACH, MOST_AHEAD // self.threads)
            begin = partial(_begun, size, Recycler(2))
            self.later = Executor(rest, begin, self.threads, self.threads, False)
        self.shard = shard
        return tape or Tape(self.sources[shard])


def _begun(size: int, buffers: Recycler, source: ByteSource, _: object) -> Tape | None:
    """A tape that holds the first `size` bytes of a stream."""
    if not (_is_stream(source) and source.repeatable):
        return None
    tape = Tape(source, chunk=size)
    tape.buffers = buffers  # Fresh pages would have to be zeroed for each shard.
    tape.fill(1)
    tape.chunk = CHUNK
    return tape


def _is_stream(source: ByteSource) -> bool:
    return not (isinstance(source, Seekable) or source.unpacked)

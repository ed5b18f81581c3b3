"""Arrow's IPC formats: finding a file's schema, and indexing its messages.

A stream is messages: the LE int32 -1 (absent before Arrow 0.15), an LE int32 size, that many bytes
of FlatBuffers, and a body whose size those give. The first is the schema, and a size of 0 is the
end. A record batch lists, for all its arrays from the outside in, each one's length and count of
nulls (a node), and where its buffers lie in the body. A dictionary batch is a record batch of one
column, which holds for the record batches after it.

A file is "ARROW1" and two zeros, a stream, a footer that repeats the schema and says where each
message is, the footer's LE int32 size, and "ARROW1".
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from fastload._core.damage import Losses
from fastload._core.options import Settings
from fastload._core.source import Seekable, cached
from fastload._formats.arrow.flatbuffer import Flat
from fastload._kernels.executor import Executor, checkpoint
from fastload._values.arrays import Int64s
from fastload._values.errors import ChangedError, FormatError, TruncationError
from fastload._values.extras import pyarrow

MAGIC, CONTINUATION = b"ARROW1", b"\xff" * 4
# The kinds of message, and the versions of the format since 2017.
SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3
V4, V5 = 3, 4
# Types by their numbers. Those that aren't listed have a bitmap of nulls and one more buffer.
UNION, VIEWS = 14, (23, 24)
BUFFER_COUNTS = {1: 0, 22: 0, 13: 1, 16: 1} | dict.fromkeys((4, 5, 19, 20, 25, 26), 3)
LARGEST_METADATA = 256 << 20
# A local file below this size is scanned in less time than its index would be looked up.
WORTH_CACHING = 1 << 20

# The index has these numbers for each message, and then its nodes, its views' counts of data
# buffers, and its buffers. ID is a dictionary's. START and SIZE are the body's.
KIND, ID, IS_DELTA, ROW_COUNT, CODEC, START, SIZE, NODES = range(8)


class PartCounts(NamedTuple):
    """Counts of a message's nodes, its buffers (without views' data buffers) and its views."""

    nodes: int = 0
    buffers: int = 0
    views: int = 0


class StoredField(NamedTuple):
    name: str
    # What comes before it in its message.
    before: PartCounts
    # For a dictionary, there is just its values, in the messages of `dictionary`.
    children: list["StoredField"]
    dictionary: int | None = None


class Message(NamedTuple):
    metadata: bytes
    body: int


def _parsed(parse: Callable[[Any], Any], metadata: bytes) -> Any:
    """pyarrow reports bad metadata as an OSError, which elsewhere means that a read failed."""
    try:
        return parse(pyarrow().py_buffer(metadata))
    except OSError as error:
        raise struct.error(error) from None


class IpcFile:
    """`index[starts[k]:]` describes message k. Damage that `settings` pass over ends the index."""

    schema: Any
    # The counts of a whole record batch under None, and of each dictionary under its id.
    totals: dict[int | None, PartCounts]
    starts: Int64s
    index: Int64s
    # Where each message is, if a footer says so, and otherwise where the first one is.
    _blocks: Int64s | None = None
    _first = 0

    def __init__(self, source: Seekable, settings: Settings) -> None:
        self.source, self.losses = source, Losses(settings.damage)
        self.totals = {}
        self._guess = 4096
        with self._parsing(0):
            self._read_schema()

    def scan(self, settings: Settings) -> None:
        """Set `starts` and `index`."""
        source = self.source
        content = None
        is_slow = source.size >= WORTH_CACHING or source.in_flight > 1
        if settings.cache and is_slow and not (settings.damage.verifies or self.losses.places):
            try:
                content = cached(settings.cache, source, "arrow", lambda: self._scan(None))
            except FormatError as error:
                settings.damage.admit(error)
        numbers = np.frombuffer(content or self._scan(self.losses), "<i8")
        self.starts, self.index = numbers[len(numbers) - 1 - numbers[-1] : -1], numbers

    @contextmanager
    def _parsing(self, offset: int) -> Iterator[None]:
        try:
            yield
        except (struct.error, UnicodeError, pyarrow().ArrowException) as error:
            problem = f"Arrow's metadata can't be read ({error}). The file is damaged."
            raise self.source.error(problem, offset=offset) from None

    def _read_schema(self) -> None:
        pa, source = pyarrow(), self.source
        is_file = source.read(len(MAGIC), 0) == MAGIC
        if is_file and (footer := self._footer()):
            trailer = struct.pack("<i", len(footer)) + MAGIC
            self.schema = _parsed(pa.ipc.open_file, MAGIC + b"\0\0" + footer + trailer).schema
            root = Flat(footer)
            schema = root.table(1)
            self._blocks = np.frombuffer(root.vector(2, 24) + root.vector(3, 24), "<i8")[::3]
        else:
            message = self._message(8 if is_file else 0)
            if message is None:
                raise struct.error("there is no schema")
            prefix = CONTINUATION + struct.pack("<i", len(message.metadata))
            self.schema = _parsed(pa.ipc.read_schema, prefix + message.metadata)
            root = Flat(message.metadata)
            schema = root.table(2)
            self._first = message.body
        if schema.number(0, "<h"):
            raise source.error("it is big-endian. Write it again with pyarrow, which swaps it.")
        # Text in a type, such as a time zone, fails here and not later if it isn't UTF-8.
        str(self.schema.types)
        self._version = root.number(0, "<h")
        fields, self.totals[None] = self._stored_fields(schema.tables(1), PartCounts())
        self.fields = {field.name: field for field in fields}

    def _footer(self) -> bytes | None:
        source = self.source
        tail = source.read(10, max(0, source.size - 10))
        size = int.from_bytes(tail[:4], "little")
        if tail[4:] == MAGIC and 0 < size <= min(source.size - 18, LARGEST_METADATA):
            return source.read(size, source.size - 10 - size)
        problem = "the footer is missing. The file is truncated, or still being written."
        self.losses.report(source.error(problem, None, source.size, TruncationError), 0)
        return None

    def _stored_fields(
        self, fields: list[Flat], before: PartCounts
    ) -> tuple[list[StoredField], PartCounts]:
        """These fields, and the counts after them."""
        found = []
        for field in fields:
            if field.has(4):
                number = field.table(4).number(0, "<q")
                values, total = self._stored_field(field, PartCounts())
                if self.totals.setdefault(number, total) != total:
                    raise struct.error("two dictionaries share an id")
                found.append(StoredField(values.name, before, [values], number))
                before = PartCounts(before.nodes + 1, before.buffers + 2, before.views)
            else:
                stored, before = self._stored_field(field, before)
                found.append(stored)
        return found, before

    def _stored_field(self, field: Flat, before: PartCounts) -> tuple[StoredField, PartCounts]:
        type = field.number(2, "B")
        buffers = BUFFER_COUNTS.get(type, 2)
        if type == UNION:
            is_dense = field.table(3).number(0, "<h")
            buffers = (2 if is_dense else 1) + (1 if self._version < V5 else 0)
        views = before.views + 1 if type in VIEWS else before.views
        own = PartCounts(before.nodes + 1, before.buffers + buffers, views)
        children, after = self._stored_fields(field.tables(5), own)
        return StoredField(field.vector(0, 1).decode(), before, children), after

    def _message(self, offset: int) -> Message | None:
        """The message at this offset, or None at the mark of a stream's end."""
        source = self.source
        data = source.read(self._guess, offset) if 0 <= offset <= source.size else b""
        start = 8 if data.startswith(CONTINUATION) else 4
        size = int.from_bytes(data[start - 4 : start], "little")
        if len(data) < start or offset + start + size > source.size:
            raise self._truncated(offset)
        if not size:
            if offset + start < source.size and not self.losses.places:
                problem = "more bytes follow the stream's end. Were files joined, or is it damaged?"
                raise source.error(problem, offset=offset + start)
            return None
        if size > LARGEST_METADATA:
            raise struct.error(f"it claims {size:,} bytes")
        # The next message is probably as large as this one, and so takes one read too.
        self._guess = start + size + 64
        metadata = data[start : start + size]
        if len(metadata) < size:
            metadata = source.read(size, offset + start)
        return Message(metadata, offset + start + size)

    def _truncated(self, offset: int) -> FormatError:
        problem = (
            "the stream stops before its end mark. The file is truncated, or its writer wasn't "
            'closed; on_error="skip" reads the whole batches.'
        )
        return self.source.error(problem, None, offset, TruncationError)

    def _scan(self, losses: Losses | None) -> bytes:
        """The index, and after it each message's start there and their number."""
        index, starts = bytearray(), []
        rows = end = 0
        try:
            for entry in self._entries():
                starts.append(len(index) // 8)
                index += entry
                numbers = struct.unpack_from(f"<{NODES}q", entry)
                rows += numbers[ROW_COUNT] if numbers[KIND] == RECORD_BATCH else 0
                end = numbers[START] + numbers[SIZE]
                checkpoint()
        except ChangedError:
            raise
        except FormatError as error:
            located = type(error)(error._problem, error.path, rows, error.offset)
            if losses is None:
                raise located from None
            if not losses.places:
                losses.report(located, self.source.size - end)
        return bytes(index + np.array([*starts, len(starts)], "<i8").tobytes())

    def _entries(self) -> Iterator[bytes]:
        if self._blocks is None:
            offset = self._first
            while entry := self._entry(offset):
                yield entry
                offset = sum(struct.unpack_from("<2q", entry, 8 * START))
            return
        waiting = self.source.in_flight if self.source.in_flight > 1 else 0
        offsets = self._blocks.tolist()
        entries = Executor(offsets, lambda at, _: self._entry(at), waiting, waiting, False, True)
        try:
            for offset, entry in zip(offsets, entries, strict=True):
                with self._parsing(offset):
                    if not entry:
                        raise struct.error("the footer lists a message that isn't there")
                yield entry
        finally:
            entries.close()

    def _entry(self, offset: int) -> bytes | None:
        with self._parsing(offset):
            message = self._message(offset)
            if message is None:
                return None
            root = Flat(message.metadata)
            kind, batch, size = root.number(1, "B"), root.table(2), root.number(3, "<q")
            if kind not in (DICTIONARY, RECORD_BATCH) or size < 0:
                raise struct.error("it is no batch")
            if message.body + size > self.source.size:
                raise self._truncated(offset)
            number, is_delta = None, 0
            if kind == DICTIONARY:
                number, is_delta = batch.number(0, "<q"), batch.number(2, "B")
                batch = batch.table(1)
            nodes, buffers, views = batch.vector(1, 16), batch.vector(2, 16), batch.vector(4, 8)
            heaps = [count for (count,) in struct.iter_unpack("<Q", views)]
            counts = PartCounts(len(nodes) // 16, len(buffers) // 16 - sum(heaps), len(heaps))
            codec = batch.table(3).number(0, "B") + 1 if batch.has(3) else 0
            rows = batch.number(0, "<q")
            if counts != self.totals.get(number) or codec > 2 or not 0 <= rows < 1 << 40:
                raise struct.error("it doesn't fit the schema")
            head = kind, number or 0, is_delta, rows, codec, message.body, size
            return struct.pack(f"<{NODES}q", *head) + nodes + views + buffers


def starts_a_stream(head: bytes) -> bool:
    start = 8 if head.startswith(CONTINUATION) else 4
    size = int.from_bytes(head[start - 4 : start], "little")
    if 0 < size <= LARGEST_METADATA and (start + size) % 8 == 0:
        with suppress(struct.error):
            root = Flat(head[start : start + size])
            is_schema = root.number(1, "B") == SCHEMA and root.number(0, "<h") in (V4, V5)
            return is_schema and root.has(2) and not root.number(3, "<q")
    return False

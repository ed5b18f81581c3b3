"""The token corpora of Megatron, NeMo, GPT-NeoX and fairseq: `name.bin`, with `name.idx`.

The .bin holds the tokens end to end. The .idx is little-endian, and nothing in it is aligned:

    9 bytes  MMIDIDX and two zeros
    uint64   the version, 1
    uint8    the tokens' type
    uint64   the number of sequences
    uint64   the number of document boundaries (fairseq has neither this nor the boundaries)
    int32    each sequence's length in tokens
    int64    each sequence's offset in bytes
    int64    each boundary

Multimodal corpora add a byte for each sequence. A record is a sequence. Opening reads only the ends
of the table; an entry is checked against its neighbour when it is read.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fastload._core.conversion import Output
from fastload._core.damage import DamagePolicy
from fastload._core.options import Budget, Settings
from fastload._core.rows import Context, Rows, Runs, StoredRows, listed, take
from fastload._core.source import ByteSource, Location, Seekable
from fastload._formats.columns import cast, first_of
from fastload._formats.fields import Contents, Findings, Progress, fields_of
from fastload._formats.format import Batch, Files, Fit, Format, OpenRequest, Reader
from fastload._formats.megatron_pair import follow_note, names_beside, names_of, replacing_pair
from fastload._formats.mistaken import by_signature
from fastload._formats.npy import array_record
from fastload._storage.derived import Derived
from fastload._storage.folders import MEGATRON_MAGIC
from fastload._storage.probe import Probe
from fastload._storage.unpack import unpack
from fastload._tables.documents import DocumentRows, DocumentShard
from fastload._tables.fixed import FixedTable
from fastload._tables.shards import FixedShard
from fastload._values.arrays import DType, Int64s, offsets_of, raw_bytes
from fastload._values.errors import FormatError
from fastload._values.ragged import unnest

HEADER = struct.Struct("<9sQBQQ")
FAIRSEQ_HEADER = HEADER.size - 8
DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 6: "<f8", 7: "<f4", 8: "<u2"}
# fairseq has these besides.
DTYPES |= {9: "<u4", 10: "<u8"}
# Forks disagree about these codes, and DeepSpeed's are unsigned. The offsets tell the width.
OTHER_DTYPES = {6: ("<f4", "<u2"), 7: ("<f8", "<f2"), 8: ("<u8",)}
DEEPSPEED_UINT32 = np.dtype("<u4")
# Read as float32, the integers below this are all positive and under 1e-19.
LARGEST_ID = 1 << 29
SAMPLE_SIZE = 1 << 16
OLD_MAGIC = b"TNTIDX\0\0\1"  # with the first byte of its version
# Their places in what `names_of` returns.
BIN, IDX = 0, 1
LENGTH, OFFSET = np.dtype("<i4"), np.dtype("<i8")
# Checking an entry takes about 80 bytes, which can be more than its tokens do.
MOST_CHECKED = 1 << 15


class _Entries(NamedTuple):
    """Where the two columns of an .idx are."""

    source: Seekable
    count: int  # type: ignore[assignment]
    start: int

    def column(self, dtype: DType) -> FixedShard:
        offset = self.start if dtype == LENGTH else self.start + LENGTH.itemsize * self.count
        record = array_record(None, dtype, (), False)
        return FixedShard(self.source, record, offset, self.count, allows_surplus=True)

    def entry(self, row: int) -> tuple[int, int]:
        """A sequence's length and offset."""
        length = self.source.read(4, self.start + 4 * row)
        offset = self.source.read(8, self.start + 4 * self.count + 8 * row)
        return struct.unpack("<iq", length + offset)


def _other(source: ByteSource, which: int) -> Seekable:
    return unpack(source.beside(names_beside(source)[which]))


def _sniff(probe: Probe) -> Fit:
    if probe.head.startswith(MEGATRON_MAGIC):
        return Fit.CERTAIN
    if not probe.name.endswith(".bin"):
        return Fit.NO
    try:
        beside = _other(probe.source, IDX).read(len(MEGATRON_MAGIC), 0)
    except (OSError, ValueError):
        return Fit.NO
    # Not certain, so that a Layout can still read the bare tokens.
    return Fit.LIKELY if beside in (MEGATRON_MAGIC, OLD_MAGIC) else Fit.NO


def _describe(probe: Probe) -> DocumentShard:
    if isinstance(probe.source, Derived) and not isinstance(probe.source, Seekable):
        raise probe.source.error("a Megatron corpus can't be read compressed. Unpack both files.")
    is_index = probe.head.startswith(MEGATRON_MAGIC) or not probe.name.endswith(".bin")
    index = probe if is_index else Probe(_partner(probe.source, IDX))
    unrenamed, new_index = follow_note(index.source, index.head) or (None, None)
    entries, code = _read_header(Probe(new_index) if new_index else index)
    if unrenamed:
        tokens = unpack(unrenamed)
    else:
        tokens = _partner(probe.source, BIN) if is_index else probe.seekable()
    length, offset = entries.entry(entries.count - 1) if entries.count else (0, 0)
    dtype = _dtype(code, entries, tokens)
    end = offset + length * dtype.itemsize
    if end != tokens.size or min(length, offset) < 0 or (entries.count and entries.entry(0)[1]):
        cause = "One of them is truncated or damaged, or they are from different runs."
        if (tokens.size - end) % (1 << 32) == 0 and end != tokens.size:
            cause = "Its writer let the offsets wrap at 2**31; write the index again."
        problem = f"its sequences end at byte {end:,} of {tokens.path}, which has {tokens.size:,}."
        raise entries.source.error(f"{problem} {cause}")
    return DocumentShard(
        FixedShard(tokens, array_record(None, dtype, (), False), 0), _Index, entries
    )


def _partner(source: ByteSource, which: int) -> Seekable:
    try:
        return _other(source, which)
    except FileNotFoundError:
        name = names_of(source.path or "NAME")[which]
        raise source.error(f"a Megatron corpus also needs {name}, which isn't there.") from None


def _read_header(probe: Probe) -> tuple[_Entries, int]:
    header = probe.header(FAIRSEQ_HEADER, "the header")
    magic, version, code, count, _ = HEADER.unpack(header + bytes(8))
    if magic != MEGATRON_MAGIC and (problem := by_signature(probe.head)):
        raise probe.source.error(problem, offset=0)
    if magic != MEGATRON_MAGIC or version != 1 or code not in DTYPES:
        raise probe.source.error(
            f"a Megatron index starts with {MEGATRON_MAGIC!r}, version 1 and a type from 1 to 10, "
            f"not with {header[:18]!r}. It is damaged, or another format.",
            offset=0,
        )
    source = probe.seekable()
    boundaries = int.from_bytes(probe.read(8, FAIRSEQ_HEADER), "little")
    size = HEADER.size + 12 * count + 8 * boundaries
    if source.size in (size, size + count):
        return _Entries(source, count, HEADER.size), code
    if source.size == FAIRSEQ_HEADER + 12 * count:
        return _Entries(source, count, FAIRSEQ_HEADER), code
    raise source.error(
        f"an index of {count:,} sequences takes {size:,} bytes, but {source.size:,} are there. It "
        f"is truncated or damaged, so {names_of(source.path or 'NAME')[BIN]} can't be divided."
    )


def _dtype(code: int, entries: _Entries, tokens: Seekable) -> DType:
    dtype = np.dtype(DTYPES[code])
    if code in OTHER_DTYPES:
        width = _width(entries, tokens)
        others = map(np.dtype, OTHER_DTYPES[code])
        dtype = next((each for each in others if each.itemsize == width), dtype)
    if code == 7 and dtype.itemsize == 4 and _holds_ids(tokens):
        return DEEPSPEED_UINT32
    return dtype


def _width(entries: _Entries, tokens: Seekable) -> float | None:
    """The width that makes the last sequence that has values end with the file."""
    for row in reversed(range(entries.count)[-1000:]):
        length, offset = entries.entry(row)
        if length:
            return (tokens.size - offset) / length
    return None


def _holds_ids(tokens: Seekable) -> bool:
    """Whether these are uint32 and not float32. Zeros are the same in both, so they don't tell."""
    for offset in range(0, tokens.size, SAMPLE_SIZE):
        data = tokens.read(SAMPLE_SIZE, offset)
        if largest := np.frombuffer(data, DEEPSPEED_UINT32, len(data) // 4).max(initial=0):
            return bool(largest < LARGEST_ID)
    return False


class _Index:
    """The tables of several corpora as one. They are read as any other fixed-size records are."""

    def __init__(self, shards: Sequence[DocumentShard], items: FixedTable) -> None:
        self.entries: list[Any] = [shard.table for shard in shards]
        self.items = items
        self.width = items.record.size
        self.lengths, self.offsets = self._column(LENGTH), self._column(OFFSET)
        self.count = self.lengths.index()

    def _column(self, dtype: DType) -> FixedTable:
        settings = Settings(self.items.settings.threads)
        table = FixedTable([entries.column(dtype) for entries in self.entries], settings)
        return table.plan([Output(None, None, table.columns[None], "int64")])

    def _read(self, table: FixedTable, rows: Rows) -> Int64s:
        values: Int64s = take(table, rows, Context(Budget(1 << 62)))[None]
        return values

    def _shards(self, rows: Int64s) -> Int64s:
        return self.lengths.edges().searchsorted(rows, "right") - 1

    def runs(self, rows: Rows) -> Runs:
        if not isinstance(rows, range) or len(rows) <= MOST_CHECKED:
            return self._checked(rows)
        starts, lengths = np.empty((2, len(rows)), np.int64)
        for at in range(0, len(rows), MOST_CHECKED):
            piece = slice(at, at + MOST_CHECKED)
            runs = self._checked(rows[piece])
            starts[piece], lengths[piece] = runs.starts, runs.lengths
        return Runs(starts, lengths)

    def _checked(self, rows: Rows) -> Runs:
        lengths, offsets = self._read(self.lengths, rows), self._read(self.offsets, rows)
        numbers = listed(rows, 0)[0]
        edges = self.items.edges()
        shards = self._shards(numbers)
        following = np.minimum(numbers + 1, self.count - 1)
        if isinstance(rows, range) and rows.step == 1:
            nexts = np.append(offsets[1:], self._read(self.offsets, following[-1:]))
        else:
            nexts = self._read(self.offsets, following)
        # A file's last sequence ends with the file, and any other where the next one starts.
        sizes = (np.diff(edges) * self.width)[shards]
        ends = np.where(numbers + 1 == self.lengths.edges()[shards + 1], sizes, nexts)
        wrong = (offsets + lengths * self.width != ends) | ((offsets | lengths) < 0)
        wrong |= (ends > sizes) | (offsets > ends) | (offsets % self.width != 0)
        if wrong.any():
            k = int(wrong.argmax())
            raise self._damaged(int(numbers[k]), lengths[k], offsets[k], ends[k])
        return Runs(offsets // self.width + edges[shards], lengths)

    def _damaged(self, row: int, length: int, offset: int, end: int) -> FormatError:
        tokens = self.items.sources[self.lengths.shard_of(row)[0]].path
        return self.lengths.location(row).error(
            f"{length:,} tokens from byte {offset:,} of {tokens} should end at byte {end:,}, and "
            "don't. The index is damaged."
        )

    def location(self, row: int) -> Location:
        shard, record = self.lengths.shard_of(row)
        return Location(self.items.sources[shard], record, self.entries[shard].entry(record)[1])

    def tables(self) -> list[StoredRows]:
        return [self.lengths, self.offsets]


class _CorpusReader(Reader):
    def open(self, files: Files, request: OpenRequest) -> Contents:
        # The index would fall out of step with tokens that were left out.
        settings = replace(request.settings, damage=DamagePolicy.RAISE)
        alike = groupby(files.headers(_describe), lambda corpus: corpus.items.record)
        return Contents(fields_of([DocumentRows.of(list(run), settings) for _, run in alike]))

    def verify(self, file: Files, progress: Progress) -> Findings:
        """Tokens have no checksum, so it is the index that can be checked."""
        corpus = DocumentRows.of(file.headers(_describe), Settings())
        count = corpus.index()
        for start in range(0, count, MOST_CHECKED):
            stop = min(start + MOST_CHECKED, count)
            corpus.runs.runs(range(start, stop))
            progress(stop / count)
        return Findings(count, [])

    def record_offsets(self, probe: Probe) -> list[int]:
        _describe(probe)
        return []


def _write(file: BinaryIO, batches: Iterable[Batch]) -> Iterator[Any]:
    """Write the .bin, and then give the .idx in pieces. Each sequence is a document of its own."""
    first, batches = first_of(batches)
    given = _sequences(first)[0].dtype.newbyteorder("<")
    code = next((code for code in range(1, 9) if DTYPES[code] == given), 5)
    dtype = np.dtype(DTYPES[code])
    parts = []
    for batch in batches:
        values, lengths = _sequences(batch)
        file.write(raw_bytes(cast(values, dtype, None)).data)
        parts.append(cast(lengths, LENGTH, "length"))
    lengths = np.concatenate(parts)
    yield HEADER.pack(MEGATRON_MAGIC, 1, code, len(lengths), len(lengths) + 1)
    yield lengths.data
    yield (offsets_of(lengths)[:-1] * dtype.itemsize).astype(OFFSET, copy=False).data
    yield np.arange(len(lengths) + 1, dtype=OFFSET).data


def _sequences(batch: Batch) -> tuple[Any, Int64s]:
    """A batch's tokens, end to end, and the length of each sequence."""
    # A tokeniser names its one column, and the name has no place here.
    if len(batch) != 1:
        raise ValueError(
            f"a Megatron corpus holds one field, but the data has {list(batch)}. Choose one, as "
            "select_fields does, or save them all as Parquet or Arrow."
        )
    levels, values, _ = unnest(*batch.values())
    if len(levels) + values.ndim != 2:
        raise ValueError("a Megatron corpus holds sequences: a Ragged, or an array with two axes")
    lengths = np.diff(levels[0]) if levels else np.full(len(values), values.shape[1])
    return values.reshape(-1), lengths


FORMATS = [
    Format("megatron", "", _sniff, _CorpusReader(), _write, has_signature=True, pair=replacing_pair)
]

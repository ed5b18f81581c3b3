"""RecordIO, MXNet's container, as `im2rec` and InsightFace fill it with images.

A record has one part or several. Each is the little-endian uint32 0xCED7230A, a uint32 whose top 3
bits are a flag (0 whole, 1 first, 2 middle, 3 last) over a length, and that many bytes, padded to a
multiple of 4. Parts are joined with the magic between them.

The payload starts with a uint32 flag, a float32 label and two uint64 ids. A flag above 0 counts
float32 labels that follow and replace the one. The rest is the image.

InsightFace adds bookkeeping records, which have labels and no image, after the images. One of them
is record 0, which may come first instead. Its first label is one more than the number of images.

Nothing marks the end. Only the `.idx` beside the file can show a cut between two records: it has a
line for each record, in the order of writing, with its id, a tab and its offset.
"""

import os
import re
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from fastload._core.damage import Losses
from fastload._core.schema import Column, Name
from fastload._core.source import ByteSource, Location, Seekable
from fastload._formats.format import Fit, Format
from fastload._formats.readers.framed import FramedReader
from fastload._kernels import recordio as kernel
from fastload._storage.probe import Probe
from fastload._storage.tape import MOST_SURPLUS, Tape
from fastload._tables.cutting import SKIP_ADVICE
from fastload._tables.framed import FramedTable
from fastload._tables.shards import Cells, FramedShard, Frames, Problems
from fastload._values.arrays import BYTE, DType, Int64s, offsets_of
from fastload._values.errors import FormatError

MAGIC = b"\x0a\x23\xd7\xce"
PART_HEADER, IMAGE_HEADER = 8, 24
LABEL_AT, ID_AT = 4, 8
LABEL, ID = np.dtype("<f4"), np.dtype("<i8")
# A float32 can't tell larger numbers from their neighbours.
MOST_EXACT = 1 << 24
NO_CLAIM = -1.0
INDEX_OFFSET = re.compile(rb"\d\t(\d{1,19})\r?$", re.MULTILINE)
# An index may have millions of lines, and the greatest offset is on one of the last.
INDEX_TAIL = 4096
NO_IMAGE_HEADER = (
    "it has no image header. The file is damaged, or holds something else in RecordIO's framing, "
    "such as SageMaker's protobuf records, which fastload doesn't read."
)


class _PartFraming:
    checksummed = False
    why_short = f"The file is probably truncated; {SKIP_ADVICE}"
    key = "recordio"

    def find(self, data: memoryview, ends: Int64s) -> tuple[int, int]:
        return kernel.find_records(data, ends)

    def explain(self, data: memoryview) -> tuple[str, type[FormatError]]:
        problem = "its parts are out of order"
        if data[:4] != MAGIC:
            problem = f"it starts with {bytes(data[:4])!r}, not {MAGIC!r}"
        return f"{problem}. The file is damaged, or is not RecordIO; {SKIP_ADVICE}", FormatError

    def recover(self, tape: Tape) -> None:
        # A writer splits a payload wherever the magic is aligned in it, so a search is safe.
        tape.skip(4)
        tape.skip_to(kernel.find_start, PART_HEADER)

    def open(self, frames: Frames) -> tuple[Frames, Problems]:
        data = frames.data
        starts = frames.starts + PART_HEADER
        sizes = np.empty_like(starts)
        if kernel.measure(data, frames.starts, frames.ends, sizes):
            data = np.frombuffer(data, BYTE).copy()
            kernel.join_parts(data, frames.starts, frames.ends)
        payloads = frames._replace(data=data, starts=starts, ends=starts + sizes)
        problems = [(k, "it changed after it was indexed.") for k in frames.ids[sizes < 0].tolist()]
        return payloads.select(sizes >= 0) if problems else payloads, problems


@dataclass
class _Bookkeeping:
    """InsightFace's last records. `claim` is the first label of a record 0 that came first."""

    claim: float = NO_CLAIM
    marker: bytes = b""

    def finish(self, tape: Tape, location: Location, losses: Losses) -> None:
        # Until the images are all there, a record with labels may as well be one of them.
        ends_at = float(np.float32(location.record + 1))
        claim = self.claim if self.claim == ends_at else NO_CLAIM
        needed = 1
        while 0 < needed < MOST_SURPLUS and tape.fill(needed):
            passed, needed, claim = kernel.pass_bookkeeping(tape.data, claim)
            tape.take(passed)
        if self.claim != NO_CLAIM:
            claim = self.claim
        lost = 0
        if claim == NO_CLAIM:
            problem = "it has labels but no image, and InsightFace's record 0 doesn't follow."
            lost = 1
        elif claim != ends_at:
            problem = f"record 0 promises {claim - 1:,.0f} images, but they end here."
        elif tape.fill(1):
            problem = f"the bookkeeping after the images breaks off at byte {tape.offset:,}."
            tape.skip()
        else:
            return
        error = location.error(f"{problem} The file is damaged or truncated; {SKIP_ADVICE}")
        if tape.offset == location.offset:
            FRAMING.recover(tape)
        losses.report(error, tape.offset - location.offset, lost)


def _label_counts(payloads: Frames) -> Int64s:
    """How many labels follow each image header, or -1 where there is no such header."""
    counts = np.empty_like(payloads.starts)
    kernel.count_labels(payloads.data, payloads.starts, payloads.ends, counts)
    return counts


class _ImageRecords:
    """`labels` is how many each record has, or None if that varies."""

    def __init__(self, labels: int | None, names: Sequence[Name]) -> None:
        self.labels = labels
        self.key = f"{labels} {names}"
        shape = (labels,) if labels and labels > 1 else ()
        known: dict[Name, Column] = {
            "image": Column(BYTE, (), 1, is_bytes=True),
            "label": Column(np.dtype(np.float32), shape, depth=1 if labels is None else 0),
            "id": Column(np.dtype(np.int64)),
        }
        self.columns = {name: known[name] for name in names}
        self.stored: dict[Name, DType] = {"image": BYTE, "label": LABEL, "id": ID}

    def select(self, names: Sequence[Name]) -> "_ImageRecords":
        return _ImageRecords(self.labels, names)

    def key_of(self, payloads: Frames, k: int) -> str | None:
        header = bytes(
            memoryview(payloads.data)[payloads.starts[k] : payloads.ends[k]][:IMAGE_HEADER]
        )
        whole = len(header) == IMAGE_HEADER
        return str(int.from_bytes(header[ID_AT : ID_AT + 8], "little")) if whole else None

    def decode(self, payloads: Frames) -> tuple[list[Cells], Problems]:
        listed = _label_counts(payloads)
        counts = np.maximum(listed, 1)
        bad = listed < 0
        if self.labels and "label" in self.columns:
            bad |= counts != self.labels
        data, starts, ends, _, _ = payloads
        if bad.any():
            changed = "its number of labels changed after it was indexed."
            faults = zip(payloads.ids[bad].tolist(), listed[bad].tolist(), strict=True)
            problems = [(k, NO_IMAGE_HEADER if count < 0 else changed) for k, count in faults]
            return self.decode(payloads.select(~bad))[0], problems
        images = starts + (IMAGE_HEADER + LABEL.itemsize * listed)
        labels = starts + np.where(listed > 0, IMAGE_HEADER, LABEL_AT)
        cells: dict[Name, Cells] = {
            "image": Cells(data, [offsets_of(ends - images)], images, ends - images),
            "label": Cells(data, [], labels, 1),
            "id": Cells(data, [], starts + ID_AT, 1),
        }
        if not self.labels:
            cells["label"] = Cells(data, [offsets_of(counts)], labels, counts)
        return [cells[name] for name in self.columns], []


class _LabelSurveyor:
    """Its summary is empty, or the fewest and the most labels that a record has."""

    key = "labels"

    def look(self, payloads: Frames) -> list[int]:
        counts = _label_counts(payloads)
        counts = np.maximum(counts[counts >= 0], 1)
        return [int(counts.min()), int(counts.max())] if len(counts) else []

    def merge(self, earlier: list[int] | None, later: list[int] | None, _: ByteSource) -> list[int]:
        both = (earlier or []) + (later or [])
        return [min(both), max(both)] if both else []


def _infer(table: FramedTable, wanted: Collection[Name] | None, guess: bool) -> None:
    counts = {1}
    if wanted is None or "label" in wanted:
        table.scan(surveyor=_LabelSurveyor())
        counts = {count for scan in table.scans for count in scan.summary or ()} or counts
    table.use(_ImageRecords(counts.pop() if len(counts) == 1 else None, ("image", "label", "id")))


FRAMING = _PartFraming()


def _sniff(probe: Probe) -> Fit:
    return Fit.CERTAIN if probe.head.startswith(MAGIC) and probe.head[7:8] < b"\x40" else Fit.NO


def _count_if_cut(probe: Probe) -> int | None:
    """The number of records in the `.idx`, if it lists one past the end of the file."""
    stem, extension = os.path.splitext(os.path.basename(probe.source.path or "").partition("?")[0])
    if extension.lower() != ".rec" or probe.size is None:
        return None
    try:
        index = probe.source.beside(f"{stem}.idx")
    except (OSError, ValueError):
        return None
    with closing(index):
        if not isinstance(index, Seekable):
            return None
        tail = index.read(INDEX_TAIL, max(0, index.size - INDEX_TAIL))
        if all(int(offset) < probe.size for offset in INDEX_OFFSET.findall(tail)):
            return None
        return index.read(index.size, 0).count(b"\t")


def _describe(probe: Probe) -> list[FramedShard]:
    shard = FramedShard(probe.source, FRAMING, None, infer=_infer, ending=_Bookkeeping())
    head = probe.head
    length, flag = (int.from_bytes(head[at : at + 4], "little") for at in (4, 8))
    if head.startswith(MAGIC) and length >> 29 == 0 and len(head) >= PART_HEADER + 4:
        size = IMAGE_HEADER + LABEL.itemsize * flag
        if size > length and head[PART_HEADER] == 0x0A:  # A protobuf message starts so.
            raise probe.source.error(NO_IMAGE_HEADER, 0, 0)
        claim = kernel.pass_bookkeeping(head[: PART_HEADER + length], NO_CLAIM)[2]
        if claim >= 1:
            shard.offset = PART_HEADER + length
            shard.ending = _Bookkeeping(claim)
            shard.count = int(claim) - 1 if claim < MOST_EXACT else None
    if shard.count is None:
        shard.count = _count_if_cut(probe)
        shard.promised_by = "its .idx"
    return [shard]


FORMATS = [
    Format(
        "recordio",
        r"\.rec$",
        _sniff,
        FramedReader(_describe),
        has_signature=True,
        may_be_empty=True,
    )
]

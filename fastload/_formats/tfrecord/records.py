"""TFRecord, TensorFlow's container.

Each record is a little-endian uint64 length, a check of those 8 bytes, the payload, and a check of
the payload. A check is a uint32: the CRC-32C, rotated right by 15 bits, plus 0xA282EAD8. An empty
file and an empty payload are valid. Payloads are mostly Examples, which example.py decodes.
"""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from typing import BinaryIO

import numpy as np

from fastload._core.schema import Column, Name
from fastload._core.source import Location
from fastload._formats.format import Batch, Fit, Format
from fastload._formats.readers.framed import FramedReader
from fastload._formats.tfrecord.example import ExampleDecoder
from fastload._formats.tfrecord.inference import (
    SAMPLE,
    SURVEYOR,
    holds_other_messages,
    infer,
    other_messages,
)
from fastload._formats.tfrecord.writer import encode
from fastload._kernels import tfrecord as kernel
from fastload._storage.probe import Probe
from fastload._storage.tape import Tape
from fastload._tables.cutting import SKIP_ADVICE
from fastload._tables.shards import Cells, Decoder, FramedShard, Frames, Problems
from fastload._values.arrays import BYTE, DType, Int64s, offsets_of, raw_bytes
from fastload._values.errors import FormatError, LimitError
from fastload._values.example import Example
from fastload._values.ragged import Strings

HEADER, FOOTER = 12, 4
# An Example's features, their first entry, and a key that starts as text does.
USUAL_START = re.compile(rb"(?:\n[\x80-\xff]{0,4}[\1-\x7f]){3}[ -~]")


def _mismatch(what: str, data: memoryview) -> str | None:
    """Describe the difference between some bytes and the check that follows them."""
    found, stored = kernel.masked_crc32c(data[:-4]), int.from_bytes(data[-4:], "little")
    problem = f"{what} checksum is {found:#010x}, expected {stored:#010x}."
    return None if found == stored else f"{problem} The file is damaged; {SKIP_ADVICE}"


class _Framing:
    checksummed = True
    why_short = f"The file is probably truncated; {SKIP_ADVICE}"
    key = "tfrecord"

    def find(self, data: memoryview, ends: Int64s) -> tuple[int, int]:
        return kernel.find_records(data, ends)

    def explain(self, data: memoryview) -> tuple[str, type[FormatError]]:
        if problem := _mismatch("length", data[:HEADER]):
            return problem, FormatError
        length = int.from_bytes(data[:8], "little")
        return f"its length is {length:,}, but the limit is {kernel.LONGEST_PAYLOAD:,}.", LimitError

    def recover(self, tape: Tape) -> None:
        # Stepping over a payload is safer than searching it: it may hold TFRecords itself.
        tape.fill(HEADER)
        size = kernel.mend_header(tape.data) if kernel.find_header(tape.data[:HEADER]) else 0
        tape.skip(size or 1)
        if not size:
            tape.skip_to(kernel.find_header, HEADER)

    def open(self, frames: Frames) -> tuple[Frames, Problems]:
        ends = np.empty_like(frames.ends)
        damaged = kernel.open_frames(frames.data, frames.starts, frames.ends, ends)
        payloads = frames._replace(starts=frames.starts + HEADER, ends=ends)
        if not damaged:
            return payloads, []
        problems = []
        for k in np.flatnonzero(ends < 0):
            frame = memoryview(frames.data)[frames.starts[k] : frames.ends[k]]
            problem = _mismatch("length", frame[:HEADER]) or _mismatch("payload", frame[HEADER:])
            problems.append((int(frames.ids[k]), problem or "it changed after it was indexed."))
        return payloads.select(ends >= 0), problems


class _Payloads:
    """The decoder that doesn't decode."""

    key = "payloads"

    def __init__(self) -> None:
        self.columns: dict[Name, Column] = {None: Column(BYTE, (), 1, is_bytes=True)}
        self.stored: dict[Name, DType] = {None: BYTE}

    def select(self, names: Sequence[Name]) -> "_Payloads":
        return self

    def decode(self, payloads: Frames) -> tuple[list[Cells], Problems]:
        sizes = payloads.ends - payloads.starts
        return [Cells(payloads.data, [offsets_of(sizes)], payloads.starts, sizes)], []


FRAMING, PAYLOADS = _Framing(), _Payloads()
INFER = partial(infer, PAYLOADS)


def _sniff(probe: Probe) -> Fit:
    valid = len(probe.head) >= HEADER and not _mismatch("length", memoryview(probe.head[:HEADER]))
    return Fit.CERTAIN if valid else Fit.NO


def _describe(decoder: Decoder | None, probe: Probe) -> list[FramedShard]:
    return [FramedShard(probe.source, FRAMING, decoder, infer=None if decoder else INFER)]


def _describe_declared(decoder: Decoder, probe: Probe) -> list[FramedShard]:
    """Other messages would pass for Examples that lack every feature, so look at the first ones."""
    if not USUAL_START.match(probe.head, HEADER) and _sniff(probe) is Fit.CERTAIN:
        first = HEADER + int.from_bytes(probe.head[:8], "little") + FOOTER
        data = probe.glance(max(first, len(probe.head)))
        bounds = np.zeros(SAMPLE + 1, np.int64)
        count = FRAMING.find(memoryview(data), bounds[1:])[0]
        location = partial(Location, probe.source, offset=0)
        frames = Frames(data, bounds[:count], bounds[1 : count + 1], np.arange(count), location)
        if count and holds_other_messages(SURVEYOR.look(FRAMING.open(frames)[0])):
            raise other_messages(probe.source)
    return _describe(decoder, probe)


def _write(example: Example | None, file: BinaryIO, batches: Iterable[Batch]) -> None:
    """Writes `Strings` as they are, and named columns as Examples."""
    for batch in batches:
        is_encoded = None in batch and not example
        _write_payloads(file, [batch if is_encoded else {None: encode(batch, example)}])


def _write_payloads(file: BinaryIO, batches: Iterable[Batch]) -> None:
    for batch in batches:
        payloads = batch.get(None)
        if not isinstance(payloads, Strings):
            raise ValueError("TFRecord holds a dict of columns, or payloads as Strings or bytes")
        if payloads.lengths.max(initial=0) > kernel.LONGEST_PAYLOAD:
            raise ValueError(f"a record can't be longer than {kernel.LONGEST_PAYLOAD:,} bytes")
        frames = np.empty(len(payloads.values) + (HEADER + FOOTER) * len(payloads), BYTE)
        kernel.write_frames(raw_bytes(payloads.values), payloads.offsets, frames)
        file.write(frames.data)


def format_of(example: Example) -> Format:
    decoder = ExampleDecoder(example)
    return TFRECORD._replace(
        reader=FramedReader(partial(_describe_declared, decoder)), write=partial(_write, example)
    )


TFRECORD = Format(
    "tfrecord",
    r"\.(tfrec|tfe|records?\b)|tfrecord|\.tfr$",
    _sniff,
    FramedReader(partial(_describe, None)),
    partial(_write, None),
    has_signature=True,
    appends=True,
    may_be_empty=True,
    writes_columns=True,
    undecoded="tfrecord-raw",
)
RAW = TFRECORD._replace(
    name="tfrecord-raw",
    names="",
    reader=FramedReader(partial(_describe, PAYLOADS)),
    write=_write_payloads,
    writes_columns=False,
)
FORMATS = [TFRECORD, RAW]

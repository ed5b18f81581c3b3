"""WebDataset: a tar in which neighbouring files with one key are a sample (see tar.py).

What follows the key's dot, in lower case, names a field. By its last extension, a `cls` holds a
decimal integer and an `npy` an array; any other is bytes. The field "jpg;png" is whichever of the
two a sample has, and "__key__" is the key.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from fastload._core.schema import Column, Name
from fastload._core.source import ByteSource
from fastload._formats import literal
from fastload._formats.format import Fit, Format
from fastload._formats.readers.framed import FramedReader
from fastload._formats.webdataset.members import DOT_RULE, TOO_MANY, ArrayKind, Members, array_runs
from fastload._formats.webdataset.tar import SampleFraming, is_header
from fastload._formats.webdataset.writer import KEY, holds, write
from fastload._kernels import members, tar
from fastload._storage.probe import Probe
from fastload._tables.framed import FramedTable
from fastload._tables.shards import Cells, FramedShard, Frames, Problems
from fastload._values.arrays import BYTE, DType, Int64s, native, offsets_of
from fastload._values.errors import LimitError

FRAMING = SampleFraming()
INT64 = np.dtype(np.int64)
# How a column's members are read: as bytes (None), as integers, or as arrays.
Reading = ArrayKind | type[int] | None
# Datasets mix these, so `verify` asks of each sample only that it has one of them.
IMAGES = ("jpg", "jpeg", "png", "webp")
NUMBERED_FIELD = re.compile(r"(\d+)\.")


def _alternatives(name: str) -> list[str]:
    return [name.lower(), *name.lower().split(";")] if ";" in name else [name.lower()]


def _all_hold(name: str, extension: str) -> bool:
    return all(holds(field, extension) for field in name.lower().split(";"))


def _column(reading: Reading) -> tuple[Column, DType]:
    """A column, and the dtype in which it is stored."""
    if not isinstance(reading, ArrayKind):
        return (Column(INT64), INT64) if reading else (Column(BYTE, (), 1, is_bytes=True), BYTE)
    dtype, row, length = reading
    shape = row if length is None or length < 0 else (length, *row)
    return Column(native(dtype), shape, depth=1 if length is None else 0), dtype


class SampleDecoder:
    def __init__(self, readings: dict[str, Reading]) -> None:
        self.readings = readings
        self.columns: dict[Name, Column] = {n: _column(each)[0] for n, each in readings.items()}
        self.stored: dict[Name, DType] = {n: _column(each)[1] for n, each in readings.items()}
        self.names = [name for name in readings if name != KEY]
        self.choices = [*map(_alternatives, self.names)]
        self.no_cells: list[Cells] = []
        self.least_members = max(1, len({name.lower() for name in self.names if ";" not in name}))

    @property
    def key(self) -> str:
        return repr(self.readings)

    def select(self, names: Sequence[Name]) -> "SampleDecoder":
        return SampleDecoder({str(name): self.readings[str(name)] for name in names})

    def key_of(self, payloads: Frames, k: int) -> str | None:
        return Members.of(payloads.select(slice(k, k + 1))).key(0) or None

    def decode(self, payloads: Frames) -> tuple[list[Cells], Problems]:
        if len(payloads.ids):
            return self._decode(payloads)
        # With thousands of fields that no sample has, this is asked for again and again.
        self.no_cells = self.no_cells or self._decode(payloads._replace(data=b""))[0]
        return self.no_cells, []

    def _decode(self, payloads: Frames) -> tuple[list[Cells], Problems]:
        listing = Members.of(payloads)
        # These go first, since dots in the keys can make as many fields as there are samples.
        bad = np.diff(listing.firsts) < self.least_members
        if not bad.any():
            chosen, repeats = listing.choose(self.choices)
            bad = (repeats >= 0) | (chosen < 0).any(0)
        if bad.any():
            faults = {k: self._fault(listing, k) for k in _where(bad)}
            return self._without(payloads, listing, faults)
        cells = {KEY: Cells(listing.keys, [listing.key_offsets], 0, len(listing.keys))}
        for name, own in zip(self.names, chosen, strict=True):
            cells[name], valid = _cells(self.readings[name], payloads.data, *listing.bodies(own))
            if not valid.all():
                faults = {k: self._unfit(listing, name, own[k]) for k in _where(~valid)}
                return self._without(payloads, listing, faults)
        return [cells[name] for name in self.readings], []

    def _without(
        self, payloads: Frames, listing: Members, faults: dict[int, str]
    ) -> tuple[list[Cells], Problems]:
        cells, problems = self.decode(
            payloads.select(np.delete(np.arange(len(payloads.ids)), [*faults]))
        )
        for k, fault in faults.items():
            problems.append((int(payloads.ids[k]), f"sample {listing.key(k)!r:.300} {fault}"))
        return cells, problems

    def _fault(self, listing: Members, k: int) -> str:
        fields = [listing.field(i) for i in range(listing.firsts[k], listing.firsts[k + 1])]
        if not fields:
            return "has a damaged header. The file changed after it was indexed."
        present = set()
        for field in fields:
            if field in present:
                return f"has the field {field!r:.80} twice."
            present.add(field)
        missing = next(name for name in self.names if present.isdisjoint(_alternatives(name)))
        dots = f" {DOT_RULE}" if any("." in field for field in fields) else ""
        return (
            f"lacks the field {missing!r:.80}; it has {fields[:10]!r:.200}.{dots} If a sample's "
            "members lie apart, sort the tar (tar --sort=name). Otherwise choose fields, such as "
            'fields=["jpg;png"] for either of two, or leave such samples out with on_error="skip".'
        )

    def _unfit(self, listing: Members, name: str, member: int) -> str:
        start = f"has a {listing.field(member)!r:.80} that is"
        if listing.members[member, 1] < 0:
            return (
                f"{start} a link or a sparse file. Make the tar with --dereference and "
                "--hard-dereference, and without --sparse."
            )
        if self.readings[name] is int:
            return f"{start} not a decimal integer of 64 bits."
        return f"{start} not a whole npy array of {self.columns[name]}. It is damaged."


def _where(mask: Any) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _cells(reading: Reading, data: Any, positions: Int64s, sizes: Int64s) -> tuple[Cells, Any]:
    """One column, and which of its members could be read."""
    if reading is None:
        return Cells(data, [offsets_of(sizes)], positions, sizes), positions >= 0
    valid = np.zeros(len(sizes), bool)
    numbers = np.zeros(len(sizes), np.int64)
    if not isinstance(reading, ArrayKind):
        members.read_numbers(data, positions, sizes, numbers, valid.view(BYTE))
        return Cells(numbers, [], 0, len(numbers)), valid
    starts = positions.copy()
    for which, kind, values, lengths in array_runs(data, positions, sizes):
        if kind and kind._replace(length=reading.length) == reading:
            valid[which] = lengths >= 0 if reading.length is None else lengths == reading.length
            starts[which], numbers[which] = values, lengths
    if reading.length is None:
        return Cells(data, [offsets_of(numbers)], starts, numbers), valid
    return Cells(data, [], starts, 1), valid


# A summary is JSON, since it is cached. It lists for each field, in the order of first appearance,
# the kinds of its npy members: none, the one that they share, or else False.
Summary = dict[str, list[Any]]


def _spelled(kind: ArrayKind | None) -> Any:
    return kind and [repr(np.lib.format.dtype_to_descr(kind.dtype)), *kind[1:]]


def _parsed(spelled: Any) -> ArrayKind | None:
    if not spelled:
        return None
    descr, row, length = spelled
    return ArrayKind(np.lib.format.descr_to_dtype(literal.parse(descr)), tuple(row), length)


def _shared(kinds: Iterable[ArrayKind | None]) -> list[Any]:
    shared: list[ArrayKind] = []
    for kind in kinds:
        joined = shared[0].joined(kind) if shared and kind else kind
        if not joined:
            return [False]
        shared = [joined]
    return [*map(_spelled, shared)]


class _FieldSurveyor:
    key = "members"

    def look(self, payloads: Frames) -> Summary:
        listing = Members.of(payloads)
        summary: Summary = {field: [] for field in listing.fields}
        arrays = [field for field in summary if holds(field, "npy")]
        for field, own in zip(arrays, listing.grouped(arrays), strict=True):
            runs = array_runs(payloads.data, *listing.bodies(own))
            summary[field] = _shared(run.kind for run in runs)
        return summary

    def merge(self, earlier: Summary | None, later: Summary | None, source: ByteSource) -> Summary:
        total = earlier or {}
        for field, kinds in (later or {}).items():
            if total.setdefault(field, kinds) != kinds:
                total[field] = _shared(map(_parsed, total[field] + kinds))
        if len(total) > tar.MOST_EXTENSIONS:
            raise source.error(TOO_MANY, kind=LimitError)
        return total


def _infer(table: FramedTable, wanted: Collection[Name] | None, guess: bool) -> None:
    """Only a survey can tell which fields there are, and what the arrays among them are like."""
    names = [name for name in wanted or () if isinstance(name, str)]
    summary: Summary = {}
    if not names or any(_all_hold(name, "npy") for name in names):
        surveyor = _FieldSurveyor()
        table.scan(surveyor=surveyor)
        for source, scan in zip(table.sources, table.scans, strict=True):
            summary = surveyor.merge(summary, scan.summary, source)
    if not names:
        names = list(summary)
        _refuse_numbered_names(names, table.sources[0])
    if table.settings.damage.verifies and (images := [name for name in names if name in IMAGES]):
        names = [";".join(images), *(name for name in names if name not in images)]

    readings: dict[str, Reading] = {KEY: None}
    for name in names:
        readings[name] = int if _all_hold(name, "cls") else None
        if _all_hold(name, "npy"):
            kinds = [kind for field in _alternatives(name) for kind in summary.get(field, ())]
            readings[name] = _parsed(next(iter(_shared(map(_parsed, kinds))), None))
    table.use(SampleDecoder(readings))


def _refuse_numbered_names(fields: list[str], source: ByteSource) -> None:
    """`cat.1.jpg` and `cat.2.jpg` may be two samples, or two pictures of one."""
    matches = [NUMBERED_FIELD.match(field) for field in fields]
    if all(matches) and len({match[1] for match in matches if match}) > 1:
        raise source.error(
            f"every field starts with a number, such as {fields[:3]!r:.200}. {DOT_RULE} If these "
            "files are samples of their own, rename them (cat.1.jpg to cat_1.jpg). If they are "
            "fields of one sample, name them in fields=."
        )


def _sniff(probe: Probe) -> Fit:
    if is_header(probe.head):
        return Fit.CERTAIN if probe.head[257:262] == b"ustar" else Fit.LIKELY
    # A tar without members is all zeros, as much else is.
    empty = probe.head.startswith(FRAMING.marker) and probe.name.endswith(".tar")
    return Fit.LIKELY if empty else Fit.NO


def _describe(probe: Probe) -> list[FramedShard]:
    return [
        FramedShard(
            probe.source,
            FRAMING,
            None,
            infer=_infer,
            ending=FRAMING,
            read_sparsely=tar.read_headers,
        )
    ]


FORMATS = [
    Format(
        "webdataset",
        r"\.tar$",
        _sniff,
        FramedReader(_describe),
        write,
        has_signature=True,
        appends=True,
        writes_columns=True,
    )
]

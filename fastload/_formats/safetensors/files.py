"""safetensors: named tensors after a JSON header, and checkpoints that have several such files.

`header.py` specifies the header and the index. A tensor is a field whose first axis
counts its records. Tensors may differ in length, which matters only to `open`.
"""

import codecs
import errno
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, BinaryIO

from fastload._core.source import ByteSource, Seekable
from fastload._formats.columns import dense
from fastload._formats.format import Batch, Fit
from fastload._formats.mistaken import failed_download
from fastload._formats.npy import array_record
from fastload._formats.safetensors import header as headers
from fastload._formats.safetensors.strict_json import check_size
from fastload._formats.transposing import by_column
from fastload._kernels.executor import for_each
from fastload._storage.derived import Region
from fastload._storage.probe import Probe
from fastload._tables.shards import FixedShard, Unreadable
from fastload._values.arrays import DType
from fastload._values.errors import FormatError, LimitError

# The high half of any size that is allowed, and the start of the JSON.
START = re.compile(rb'\0\0\0\0\s*\{\s*["}]')
KEYS = re.compile(rb'"data_offsets"|"__metadata__"')
# A comment is no JSON, but a file that starts with one is told so.
INDEX_STARTS = (b"{", b"//", b"/*", b"#")


@contextmanager
def _blaming(source: ByteSource, offset: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        kind = LimitError if isinstance(error, LimitError) else FormatError
        raise source.error(f"{str(error).removesuffix('.')}.", offset=offset, kind=kind) from None


class TensorFile:
    """A file whose header has been validated. Its tensors are numbered in the order of its data."""

    def __init__(self, probe: Probe) -> None:
        size = int.from_bytes(probe.header(8, "the size of a safetensors header"), "little")
        if size >> 32:
            problem = f"no safetensors file starts with {probe.head[:12]!r}."
            raise probe.source.error(f"{problem} It is damaged, or another format.", offset=0)
        with _blaming(probe.source, 0):
            check_size(size)
        self.source: Seekable = probe.seekable()
        self.start = 8 + size
        text = probe.header(size, "the header", 8)
        with _blaming(self.source, 8):
            self.header = headers.parse(text, self.source.size - self.start)
        self.numbers = dict(zip(self.header.names, range(len(self.header.names)), strict=True))

    def dtype(self, number: int) -> DType:
        try:
            return headers.dtype_of(self.header.codes[number])
        except ValueError as error:
            problem = f"tensor {self.header.names[number]!r:.200} can't be read: {error}."
            raise self.source.error(f"{problem} Leave it out with fields=.") from None

    def describe(self, name: str) -> FixedShard:
        k = self.numbers[name]
        shape = self.header.shapes[k]
        start, stop = int(self.header.starts[k]), int(self.header.stops[k])
        region = Region(self.source, self.start + start, stop - start)
        record = array_record(name, self.dtype(k), shape, False)
        return FixedShard(region, record, 0, prod(shape[:1]), scalar=not shape)


class Catalog(Sequence[FixedShard | Unreadable]):
    """The tensors of a file or an index. Shards are opened, and tensors described, on demand."""

    def __init__(self, probe: Probe) -> None:
        self.source = probe.source
        self.limit = probe.limit
        self.files: dict[str, TensorFile] = {}
        if _is_index(probe):
            source = probe.seekable()
            with _blaming(source, 0):
                check_size(source.size)
            text = probe.read(source.size)
            with _blaming(source, 0):
                # The name of the file that holds each tensor.
                self.weight_map = headers.parse_index(text)
        else:
            self.files[""] = TensorFile(probe)
            self.weight_map = dict.fromkeys(self.files[""].header.names, "")
        self.names = list(self.weight_map)

    def by_file(self, names: Collection[str]) -> list[tuple[TensorFile, list[str]]]:
        """These tensors, by the files that hold them. No other file is opened."""
        if "" in self.files:
            return [(self.files[""], list(names))]
        wanted: dict[str, list[str]] = {}
        for name in names:
            wanted.setdefault(self.weight_map[name], []).append(name)
        closed = sorted(wanted.keys() - self.files.keys())
        threads = self.source.in_flight
        opened = for_each(closed, lambda shard, _: self._open(shard), threads, waits=True)
        self.files.update(zip(closed, opened, strict=True))
        found = [(self.files[shard], wanted[shard]) for shard in sorted(wanted)]
        for file, some in found:
            if absent := [name for name in some if name not in file.numbers]:
                raise file.source.error(
                    f"it has no tensor {absent[0]!r:.200}, though {self.source.path} says so. "
                    "Are they from different checkpoints?"
                )
        return found

    def _open(self, shard: str) -> TensorFile:
        try:
            source = self.source.beside(shard)
            # Opening a pipe would wait for ever.
            if source.inode and source.inode.kind != "file":
                raise source.error("a shard has to be a regular file.")
            probe = Probe(source, self.limit)
        except OSError as error:
            # A name that no file can have is the index's fault too, and not the system's.
            absent = isinstance(error, FileNotFoundError | NotADirectoryError)
            if not absent and error.errno not in (errno.ENAMETOOLONG, errno.EILSEQ, errno.EINVAL):
                raise
            missing = f"the shard {shard!r:.200} is missing. Did a download stop early?"
            raise self.source.error(missing) from None
        if problem := failed_download(probe.head):
            raise source.error(problem)
        return TensorFile(probe)

    def close(self) -> None:
        for file in self.files.values():
            file.source.close()

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, number: Any) -> Any:
        name = self.names[number]
        try:
            return self.by_file([name])[0][0].describe(name)
        except FormatError as error:
            return Unreadable(name, error)

    def __iter__(self) -> Iterator[FixedShard | Unreadable]:
        """A shard that can't be opened is reported once, and not for each of its tensors."""
        broken: set[str] = set()
        for number, shard in enumerate(self.weight_map.values()):
            if shard not in broken:
                yield self[number]
                if shard not in self.files:
                    broken.add(shard)


def _is_index(probe: Probe) -> bool:
    head = probe.head.removeprefix(codecs.BOM_UTF8)
    if not head.lstrip().startswith(INDEX_STARTS) or b"\0" in head[:8]:
        return False
    return b'"weight_map"' in head or probe.name.endswith(".index.json")


def sniff(probe: Probe) -> Fit:
    if START.match(probe.head, 4):
        return Fit.CERTAIN if KEYS.search(probe.head) else Fit.LIKELY
    return Fit.CERTAIN if _is_index(probe) else Fit.NO


def _little_endian(batch: Batch) -> Batch:
    if None in batch:
        raise ValueError("safetensors holds named tensors; give them as a dict")
    arrays = {name: dense(batch, name) for name in batch}
    return {n: a if a.dtype.isnative else a.astype(a.dtype.name) for n, a in arrays.items()}


def write(file: BinaryIO, batches: Iterable[Batch]) -> None:
    converted = map(_little_endian, batches)
    with by_column([*converted] if isinstance(batches, list) else converted) as columns:
        kinds = {str(name): (headers.code_of(c[0]), c[1]) for name, c in columns.items()}
        header, order = headers.serialise(kinds)
        file.write(header)
        for name in order:
            file.writelines(columns[name][2])

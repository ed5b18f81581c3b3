"""The types of the public functions' arguments."""

import mmap
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

from numpy.typing import ArrayLike, DTypeLike, NDArray

from fastload._values.annotations import Boxes, Mask
from fastload._values.convert import Convert
from fastload._values.example import Example
from fastload._values.image import Image
from fastload._values.layout import Layout
from fastload._values.pad import Pad
from fastload._values.ragged import Ragged


class BinaryFile(Protocol):
    def read(self, size: int, /) -> bytes | None: ...


class Tensor(Protocol):
    """A torch tensor, named without importing torch."""

    def detach(self) -> Any: ...


class Indexable(Protocol):
    def __len__(self) -> int: ...

    def __getitem__(self, row: int, /) -> Any: ...


Path: TypeAlias = str | os.PathLike[str] | os.PathLike[bytes]
Buffer: TypeAlias = bytes | bytearray | memoryview | mmap.mmap
OneSource: TypeAlias = Path | Buffer | BinaryFile
Sources: TypeAlias = OneSource | Sequence[OneSource]
Source: TypeAlias = Sources | Mapping[str, Sources]
InMemory: TypeAlias = NDArray[Any] | Ragged | Indexable
Savable: TypeAlias = ArrayLike | Ragged | Mapping[str, ArrayLike | Ragged] | Iterable[object]
OneFormat: TypeAlias = str | Layout | Example | None
Formats: TypeAlias = OneFormat | Mapping[str, OneFormat]
FieldNames: TypeAlias = str | Iterable[str] | None
Selection: TypeAlias = slice | range | ArrayLike
Conversion: TypeAlias = Convert | Image | Mask | Boxes | Pad | DTypeLike
Conversions: TypeAlias = Conversion | Mapping[str, Conversion] | None
Interval: TypeAlias = tuple[float, float] | Sequence[float]
Intervals: TypeAlias = Interval | Mapping[str, Interval] | None
Writable: TypeAlias = NDArray[Any] | Tensor
Out: TypeAlias = Writable | Mapping[str, Writable] | None
Compression: TypeAlias = Literal["auto", "gzip", "zlib", "xz", "bz2", "zstd"] | None
Fills: TypeAlias = float | Mapping[str, float | str | bytes] | None
Lengths: TypeAlias = str | bool | ArrayLike | None
OnError: TypeAlias = Literal["raise", "skip"]
Shuffle: TypeAlias = bool | Literal["blocks"]
StorageOptions: TypeAlias = Mapping[str, Any] | None


class Device(Protocol):
    """A torch device, named without importing torch."""

    @property
    def type(self) -> str: ...


class Module(Protocol):
    """A torch module, named without importing torch."""

    def state_dict(self) -> Any: ...


class LoadOptions(TypedDict, total=False):
    format: Formats
    fields: FieldNames
    rows: Any
    convert: Conversions
    bounds: Intervals
    out: Out
    compression: Compression
    on_error: OnError
    max_bytes: int | None
    threads: int | None
    progress: bool
    storage_options: StorageOptions
    stack: bool
    classes: Sequence[str] | None
    fill: Fills


class BatchesOptions(TypedDict, total=False):
    shuffle: Shuffle
    seed: int
    drop_last: bool | None
    pad_last: bool
    rank: int | None
    world_size: int | None
    transform: Callable[[Any, Any], object] | None
    prefetch: int
    by_length: Lengths
    max_tokens: int | None

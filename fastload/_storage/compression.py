"""gzip, zlib, xz, bz2 and zstd: recognising, reading and writing them.

The standard library's file objects aren't used for reading. They go through small buffers, and
the xz and bz2 ones end silently at a damaged second stream.
"""

import sys
import zlib
from functools import cache
from importlib import import_module
from typing import Any

from fastload._core.source import ByteSource, Stream, new_buffer
from fastload._storage.derived import Derived
from fastload._storage.pipe import Piped
from fastload._values.errors import LimitError, TruncationError

SUFFIXES = {
    ".gz": "gzip",
    ".gzip": "gzip",
    ".zlib": "zlib",
    ".zz": "zlib",
    ".xz": "xz",
    ".bz2": "bz2",
    ".zst": "zstd",
    ".zstd": "zstd",
}
CODECS = ("gzip", "zlib", "xz", "bz2", "zstd")
# These promise a compression or an archive that fastload doesn't write.
OTHER_SUFFIXES = (
    ".lz4",
    ".lz",
    ".lzma",
    ".lzo",
    ".br",
    ".snappy",
    ".sz",
    ".z",
    ".deflate",
    ".bgz",
    ".bz",
    ".bzip2",
    ".zip",
    ".7z",
    ".rar",
    ".tbz2",
    ".txz",
    ".tzst",
)
WINDOW_BITS = {"gzip": 31, "zlib": 15, "deflate": -15}
INPUT_SIZE, OUTPUT_SIZE = 128 << 10, 256 << 10
# Eight times what `xz -9` needs.
XZ_MEMORY = 512 << 20
# The window of `zstd --long=31`, the largest there is. Its pages are touched only as it fills.
ZSTD_WINDOW_BITS = 31
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# A gzip header has up to 64 KiB of extra fields, then a name and a comment.
LONGEST_GZIP_HEADER = 1 << 20


def check_choice(compression: Any) -> None:
    if compression not in ("auto", None, *CODECS):
        raise ValueError(f'compression is "auto", None or one of {CODECS}, not {compression!r}')


def split_suffix(name: str) -> tuple[str, str | None]:
    """A lower-case name without its compression suffix, and the codec that the suffix names."""
    stem, dot, suffix = name.lower().rpartition(".")
    if dot + suffix == ".tgz":
        return f"{stem}.tar", "gzip"
    codec = SUFFIXES.get(dot + suffix)
    return (stem if codec else stem + dot + suffix), codec


def codec_of(head: bytes, path: str | None) -> str | None:
    """The codec that a file seems to use, given its first bytes and its path."""
    if head[:3] == b"\x1f\x8b\x08":
        return "gzip"
    if head[:6] == b"\xfd7zXZ\0":
        return "xz"
    if head[:3] == b"BZh" and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bz2"
    if _is_zstd(head):
        return "zstd"
    if len(head) < 2 or head[0] & 0x8F != 8 or int.from_bytes(head[:2]) % 31:
        return None
    if split_suffix(path or "")[1] == "zlib":
        return "zlib"
    # One plain file in a thousand starts as zlib does, so it must also inflate.
    try:
        return (
            "zlib"
            if zlib.decompressobj().decompress(head[:512], 1 << 16) or _is_empty(head)
            else None
        )
    except zlib.error as error:
        return "zlib" if "incorrect data check" in str(error) else None


def _is_zstd(head: bytes) -> bool:
    """Skippable frames may come first. LZ4 has those too, so what follows counts if it is seen."""
    at = 0
    while head[at + 1 : at + 4] == b"\x2a\x4d\x18" and head[at] >> 4 == 5:
        at += 8 + int.from_bytes(head[at + 4 : at + 8], "little")
    return head.startswith(ZSTD_MAGIC, at) or (at > 0 and at + len(ZSTD_MAGIC) > len(head))


def _is_empty(head: bytes) -> bool:
    return head.endswith(b"\0\0\0\1") and len(head) <= 16


@cache
def fastest_zlib() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:
        return zlib
    return isal_zlib


def _zstd() -> Any:
    try:
        return import_module(
            "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
        )
    except ImportError as error:
        raise ImportError(
            "zstd needs Python 3.14's own module, or before that: pip install backports.zstd"
        ) from error


def compressor(codec: str) -> Any:
    if codec == "zstd":
        zstd = _zstd()
        return zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    if codec == "xz":
        import lzma

        return lzma.LZMACompressor()
    if codec == "bz2":
        import bz2

        return bz2.BZ2Compressor()
    return zlib.compressobj(wbits=WINDOW_BITS[codec])


def _decompressor(codec: str) -> tuple[Any, type[Exception]]:
    if codec == "zstd":
        zstd = _zstd()
        options = {zstd.DecompressionParameter.window_log_max: ZSTD_WINDOW_BITS}
        return zstd.ZstdDecompressor(options=options), zstd.ZstdError
    if codec == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ, XZ_MEMORY), lzma.LZMAError
    if codec == "bz2":
        import bz2

        return bz2.BZ2Decompressor(), OSError
    return fastest_zlib().decompressobj(WINDOW_BITS[codec]), fastest_zlib().error


def inflate(source: ByteSource, codec: str) -> ByteSource:
    inflated = Inflated(source, codec)
    return inflated if source.repeatable else Piped(inflated.open(), source.path, owner=source)


class Inflated(Derived):
    def open(self) -> Stream:
        return _Inflater(self.source, self.label)


class _Inflater:
    """Reads every member of a compressed stream to its end, so that each checksum is checked."""

    def __init__(self, source: ByteSource, codec: str) -> None:
        self.source, self.codec = source, codec
        self.stream = source.open()
        self.state, self.bad_data = _decompressor(codec)
        self.buffer = new_buffer(INPUT_SIZE)
        self.pending: bytes | memoryview = b""
        self.produced = 0
        self.at_header = codec == "gzip"

    def fraction(self) -> float:
        return self.stream.fraction()

    def readinto(self, buffer: memoryview) -> int:
        starved = False
        while True:
            if self.state.eof and not self._next_member():
                return 0
            if self.at_header:
                self._gather_header()
            data = self._decompress(min(len(buffer), OUTPUT_SIZE))
            if data:
                buffer[: len(data)] = data
                self.produced += len(data)
                return len(data)
            if not self.state.eof and not self.pending:
                if starved:
                    problem = f"the {self.codec} stream is truncated. Was a download interrupted?"
                    raise self.source.error(problem, None, self.produced, TruncationError)
                starved = not self._read_more()

    def _read_more(self) -> bool:
        self.pending = self.buffer[: self.stream.readinto(self.buffer)]
        return bool(self.pending)

    def _gather_header(self) -> None:
        """isal calls a gzip header damaged if it is given one in two pieces."""
        self.at_header = False
        head = bytearray(self.pending)
        while not _has_gzip_header(head) and len(head) < LONGEST_GZIP_HEADER and self._read_more():
            head += self.pending
        self.pending = memoryview(head)

    def _decompress(self, most: int) -> bytes:
        try:
            data: bytes = self.state.decompress(self.pending, most)
        except self.bad_data as error:
            error.__traceback__ = None  # It would keep the file open.
            if "Memory usage limit" in str(error):
                problem = f"the xz stream asks for more than {XZ_MEMORY:,} bytes of memory."
                raise self.source.error(problem, kind=LimitError) from error
            problem = f"the {self.codec} stream is damaged here or earlier, or is no {self.codec}"
            raise self.source.error(f"{problem} ({error}).", None, self.produced) from error
        # zlib hands back the input that it didn't get to; the others keep it.
        eof = self.state.eof
        self.pending = (
            self.state.unused_data if eof else getattr(self.state, "unconsumed_tail", b"")
        )
        return data

    def _next_member(self) -> bool:
        """Start on the next member, if any. Tape and block devices pad with zeros."""
        while not (rest := bytes(self.pending).lstrip(b"\0")):
            if not self._read_more():
                return False
        self.pending = rest
        self.state = _decompressor(self.codec)[0]
        self.at_header = self.codec == "gzip" and not _has_gzip_header(rest)
        return True


def _has_gzip_header(data: bytes | bytearray) -> bool:
    """Whether all of a header is there. Its flags say which optional parts it has (RFC 1952)."""
    checksum, extra, name, comment = 2, 4, 8, 16
    flags = data[3] if len(data) > 3 else 0
    end = 10
    if flags & extra:
        end += 2 + int.from_bytes(data[10:12], "little")
    for text in (name, comment):
        if flags & text:
            end = data.find(0, end) + 1 or len(data) + 1
    return end + (2 if flags & checksum else 0) <= len(data)

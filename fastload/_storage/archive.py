"""The members of a ZIP archive as inputs. `zipfile` reads the directory, and we read the data."""

import io
import struct
import zipfile
from typing import Any

from fastload._core.source import ByteSource, Seekable, Stream
from fastload._storage.compression import Inflated, fastest_zlib
from fastload._storage.derived import Derived, Region
from fastload._storage.tape import Tape
from fastload._values.errors import FormatError

LOCAL_HEADER = struct.Struct("<4s22xHH")
END_SIGNATURE, END_SIZE = b"PK\5\6", 22
# The end record may be followed by a comment.
LONGEST_END = END_SIZE + (1 << 16)
# zipfile reports bad bytes in all of these ways.
BAD_ZIP = (
    zipfile.BadZipFile,
    ValueError,
    NotImplementedError,
    RuntimeError,
    struct.error,
    EOFError,
)


class AsFile(io.RawIOBase):
    """A seekable input as the file object that `zipfile` and `tarfile` want."""

    def __init__(self, source: Seekable) -> None:
        self.source, self.offset = source, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        offset += (0, self.offset, self.source.size)[whence]
        if offset < 0:
            raise (OSError if whence == io.SEEK_END else ValueError)("an offset before the start")
        self.offset = offset
        return offset

    def read(self, size: int | None = -1) -> bytes:
        size = self.source.size if size is None or size < 0 else min(size, self.source.size)
        data = self.source.read(size, self.offset)
        self.offset += len(data)
        return data


def members(source: Seekable) -> dict[str, ByteSource]:
    try:
        with zipfile.ZipFile(AsFile(source)) as archive:
            entries = archive.infolist()
    except BAD_ZIP as error:
        problem = f"the ZIP directory can't be read ({error}). The file is truncated or damaged."
        raise source.error(problem) from None
    # A damaged directory can hide entries without a word from zipfile; the end record counts them.
    tail = source.read(LONGEST_END, max(0, source.size - LONGEST_END))
    # The record's own numbers can spell its signature, but not where a whole record would fit.
    end = tail.rfind(END_SIGNATURE, 0, len(tail) - END_SIZE + len(END_SIGNATURE))
    if int.from_bytes(tail[end + 10 : end + 12], "little") not in (len(entries) & 0xFFFF, 0xFFFF):
        raise source.error("the ZIP directory doesn't list every member. The file is damaged.")
    found = {entry.filename: ZipMember(source, entry) for entry in entries}
    return {name: member for name, member in found.items() if not name.endswith("/")}


class ZipMember(Derived):
    """Sizes come from the directory, since np.savez puts placeholders in the local headers."""

    source: Seekable

    def __init__(self, source: Seekable, entry: zipfile.ZipInfo) -> None:
        super().__init__(source, entry.filename)
        self.entry, self.size = entry, entry.file_size
        name = entry.orig_filename.encode("utf8" if entry.flag_bits & 0x800 else "cp437")
        local = source.read(LOCAL_HEADER.size + len(name), max(0, entry.header_offset))
        magic, name_size, extra_size = LOCAL_HEADER.unpack_from(local.ljust(LOCAL_HEADER.size))
        start = entry.header_offset + LOCAL_HEADER.size + name_size + extra_size
        if magic != b"PK\3\4" or local[LOCAL_HEADER.size :] != name or entry.header_offset < 0:
            raise self.error("its header doesn't match the directory. The file is damaged.")
        if start + entry.compress_size > source.size:
            raise self.error("it runs past the end of the archive. The file is damaged.")
        if entry.flag_bits & 1:
            raise self.error("it is encrypted.")
        self.stored = Region(source, start, entry.compress_size)

    def error(self, problem: str, *place: Any, **options: Any) -> FormatError:
        return super().error(f"member {self.label!r}: {problem}", *place, **options)

    def open(self) -> Stream:
        method = self.entry.compress_type
        if method == zipfile.ZIP_STORED:
            return _Checked(self, self.stored.open())
        if method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
            codec = "deflate" if method == zipfile.ZIP_DEFLATED else "bz2"
            return _Checked(self, Inflated(self.stored, codec).open())
        raise self.error(f"it uses compression method {method}, which fastload can't read.")

    def in_place(self) -> Seekable | None:
        if self.entry.compress_type != zipfile.ZIP_STORED:
            return None
        tape = Tape(self)
        tape.skip()
        if tape.error:
            raise tape.error
        return self.stored


class _Checked:
    """Passes a member's bytes through, and checks their number and CRC-32 at the end."""

    def __init__(self, member: ZipMember, stream: Stream) -> None:
        self.member, self.stream, self.crc, self.size = member, stream, 0, 0

    def readinto(self, buffer: memoryview) -> int:
        got, entry = self.stream.readinto(buffer), self.member.entry
        self.crc, self.size = fastest_zlib().crc32(buffer[:got], self.crc), self.size + got
        if self.size > entry.file_size or not (got or self.size == entry.file_size):
            raise self.member.error(f"it doesn't have the {entry.file_size:,} bytes listed.")
        if not got and self.crc != entry.CRC:
            problem = f"its checksum is {self.crc:#010x}, expected {entry.CRC:#010x}."
            raise self.member.error(f"{problem} The file is damaged.")
        return got

    def fraction(self) -> float:
        return self.stream.fraction()

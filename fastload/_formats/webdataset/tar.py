"""A tar file as a run of samples, which samples.py decodes.

A member is a header of 512 bytes and a body that is padded to a multiple of 512. The header has the
name at byte 0, the size at 124 (octal, or base 256 after a byte of 0x80), the sum of its own bytes
at 148, the type at 156, and in ustar the start of a long name at 345. A member of type `L` (GNU) or
`x` (PAX) holds the long name or the size of the next. Two blocks of zeros mark the end.

A member's key is its path up to the first dot of its base name. Consecutive members with one key
are a sample. Folders, devices, hidden files, files with no extension, and whatever lies under a
first name such as `__meta__` belong to none.
"""

import numpy as np

from fastload._core.damage import Losses
from fastload._core.source import Location
from fastload._kernels import tar as kernel
from fastload._storage.tape import MOST_SURPLUS, Tape
from fastload._tables.cutting import SKIP_ADVICE
from fastload._tables.shards import Frames, Problems
from fastload._values.arrays import BYTE, Int64s
from fastload._values.errors import FormatError, LimitError

BLOCK = 512
# As in tar_header.pxd.
FOUND, INCOMPLETE, MARKER, BAD_CHECKSUM, BAD_SIZE, BAD_EXTENDED, BLANK = range(7)
DAMAGE = {
    BAD_CHECKSUM: "doesn't match its checksum. The file is damaged, or is no tar",
    BAD_SIZE: "has no valid size. The file is damaged",
    BAD_EXTENDED: "holds a long name or PAX data that is malformed, or passes 8 headers of 16 MiB",
    BLANK: "is all zeros, but is not the end marker. The file is damaged",
}
NO_SAMPLES = (
    "no member of the tar belongs to a sample. A sample's files need names such as 0001.jpg; "
    "folders, hidden files, files without an extension and those under __meta__/ are ignored."
)


def as_text(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def is_header(data: bytes | memoryview) -> bool:
    return len(data) >= BLOCK and not kernel.find_header(data[:BLOCK])


class SampleFraming:
    """Both the framing and the ending of a tar."""

    checksummed = False
    why_short = f"The tar is truncated, or lacks its end marker; {SKIP_ADVICE}"
    key = "tar samples"
    marker = bytes(2 * BLOCK)

    def find(self, data: memoryview, ends: Int64s) -> tuple[int, int]:
        return kernel.find_samples(data, ends)

    def explain(self, data: memoryview) -> tuple[str, type[FormatError]]:
        status, at, _, _, _ = kernel.diagnose(data)
        header = f"the header {at:,} bytes further on" if at else "its header"
        return f"{header} {DAMAGE[status]}; {SKIP_ADVICE}", FormatError

    def recover(self, tape: Tape) -> None:
        status, at, size, extended, key = kernel.diagnose(tape.data)
        if status not in DAMAGE:
            tape.skip()
            return
        tape.take(at)
        # The member after a damaged long name would go by a shortened one.
        extended |= any(mark in bytes(tape.data[:100]) for mark in _EXTENDED)
        tape.take(BLOCK)
        # The size may be what is damaged, so it is trusted only to step over a body that is a tar.
        if size > 0 and tape.fill(BLOCK) and is_header(tape.data):
            tape.skip(size + -size % BLOCK)
        tape.skip_to(kernel.find_header, BLOCK)
        while True:
            status, span, own = kernel.first_member(tape.data)
            if status == FOUND and (extended or (own and own == key)):
                tape.skip(span)
                extended, key = False, own
            elif status != INCOMPLETE or not tape.fill(span):
                return

    def open(self, frames: Frames) -> tuple[Frames, Problems]:
        return frames, []

    def finish(self, tape: Tape, location: Location, losses: Losses) -> None:
        ignored = kernel.diagnose(tape.data)[1]
        if ignored and not location.offset:
            losses.report(location.error(NO_SAMPLES), ignored, 0)
        tape.take(ignored)
        start = tape.offset
        while tape.fill(1):
            written = np.frombuffer(tape.data, BYTE) != 0
            if written.any():
                tape.take(int(written.argmax()))
                problem = (
                    f"more data follows the end marker, at byte {tape.offset:,}. Either tars were "
                    f"joined with cat, or part of this one is zeroed; {SKIP_ADVICE}"
                )
                tape.skip(-tape.offset % BLOCK)
                tape.skip_to(kernel.find_header, BLOCK)
                return losses.report(location.error(problem), tape.offset - start, 0)
            tape.take(len(tape.data))
            if tape.source.size is None and tape.offset - start > MOST_SURPLUS:
                problem = f"more than {MOST_SURPLUS:,} zeros follow the end marker."
                raise location.error(problem, LimitError)


# What writers call the members that hold long names.
_EXTENDED = (b"././@", b"PaxHeader", b"LongLink")

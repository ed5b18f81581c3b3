"""The checks that Pillow leaves out when it decodes a PNG.

Pillow ignores the checksums of the pixels, and fills the rows that a file lacks with black.
"""

import struct
import zlib
from collections.abc import Iterator

# The samples in a pixel, for each colour type.
SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
# The first row, first column, row step and column step of each pass over an interlaced image.
PASSES = [
    (0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)
]  # fmt: skip
# Inflating this much takes at most about 16 MiB.
PIECE = 1 << 14


def chunks(data: bytes) -> Iterator[memoryview]:
    """Each chunk's type and content. Raises `EOFError` for a cut, and `ValueError` for damage."""
    view, at, kind = memoryview(data), 8, b""
    while kind != b"IEND":
        end = at + 8 + int.from_bytes(view[at : at + 4], "big")
        if end + 4 > len(data):
            raise EOFError
        chunk, kind = view[at + 4 : end], data[at + 4 : at + 8]
        # A type that starts in lower case marks a chunk that the pixels don't depend on.
        if not kind[:1].islower() and zlib.crc32(chunk).to_bytes(4, "big") != view[end : end + 4]:
            raise ValueError(f"the checksum of the PNG chunk at byte {at:,} is wrong")
        yield chunk
        at = end + 4


def check_chunks(data: bytes) -> None:
    for _ in chunks(data):
        pass


def check_rows(data: bytes) -> None:
    """Raise `ValueError` unless there are bytes for every row. This costs a second inflation."""
    header, *rest = chunks(data)
    width, height, depth, colour, interlaced = struct.unpack_from(">IIBB2xB", header, 4)
    missing = 0
    for top, left, down, across in PASSES if interlaced else [(0, 0, 1, 1)]:
        if bits := len(range(left, width, across)) * SAMPLES[colour] * depth:
            missing += len(range(top, height, down)) * (1 + (bits + 7) // 8)
    stream = b"".join(chunk[4:] for chunk in rest if bytes(chunk[:4]) == b"IDAT")
    inflater = zlib.decompressobj()
    for at in range(0, len(stream), PIECE):
        missing -= len(inflater.decompress(stream[at : at + PIECE]))
        if missing <= 0 or inflater.eof:
            break
    if missing > 0:
        raise ValueError("the PNG holds fewer rows than its header claims")

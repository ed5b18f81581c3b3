"""Finding out whether a JPEG has lost data, which Pillow doesn't tell.

When a scan's data ends too soon, libjpeg makes up the rest and gives a warning that Pillow drops.
A decoder passes over bytes that are added to the end of a whole scan, but it reads those that are
added to a short one. So data has been lost if adding some changes the pixels.
"""

import re
from itertools import pairwise

MARKER = re.compile(rb"\xff([\xc0-\xfe])")
RESTARTS = range(0xD0, 0xD8)
START_OF_IMAGE, END_OF_IMAGE, START_OF_SCAN = 0xD8, 0xD9, 0xDA
# Arithmetic coding leaves out the zeros that its data ends with, so no bytes may be added to it.
ARITHMETIC_FRAMES = (0xC9, 0xCA, 0xCB)
END_MARKER = b"\xff\xd9"
FILLER = b"\xd5\xaa" * 8


def coded_parts(data: bytes) -> list[range]:
    """Where the Huffman-coded data of each scan lies, or that of each of its restart intervals."""
    parts = []
    at = 2
    is_in_scan = False
    while found := MARKER.search(data, at):
        marker = found[1][0]
        if is_in_scan:
            # Any number of 0xFF bytes may come before a marker.
            parts.append(range(at, at + len(data[at : found.start()].rstrip(b"\xff"))))
        at = found.end()
        if marker == END_OF_IMAGE or marker in ARITHMETIC_FRAMES:
            return parts
        if marker not in RESTARTS and marker != START_OF_IMAGE:
            is_in_scan = marker == START_OF_SCAN
            at += int.from_bytes(data[at : at + 2], "big")
    return [*parts, range(at, len(data))] if is_in_scan else parts


def with_filler(data: bytes, parts: list[range]) -> bytes:
    cuts = [0, *(part.stop for part in parts), len(data)]
    return FILLER.join(data[start:stop] for start, stop in pairwise(cuts))


def with_end_marker(data: bytes) -> bytes:
    """A JPEG that lacks the marker, with one in its trailer. Without a trailer, it loses data.

    A download that broke off may be padded with zeros, which would decode as pixels, so they go.
    """
    parts = coded_parts(data)
    last = parts[-1] if parts else range(len(data), len(data))
    unpadded = len(data.rstrip(b"\0"))
    if data[unpadded - 1] == 0xFF:
        unpadded += 1  # In coded data, a zero follows every 0xFF.
    size = min(last.stop, unpadded, len(data) - len(END_MARKER))
    return data[: max(size, last.start)] + END_MARKER

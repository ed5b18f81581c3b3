"""Token corpora, made without fastload."""

import struct

import numpy as np


def megatron_index(lengths, width, code, fairseq=False):
    count, offsets = len(lengths), (np.cumsum(lengths) - lengths) * width
    head = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, code, count)
    body = np.array(lengths, "<i4").tobytes() + offsets.astype("<i8").tobytes()
    boundaries = np.arange(count + 1, dtype="<i8").tobytes()
    return head + body if fairseq else head + struct.pack("<Q", count + 1) + body + boundaries


def llmc(tokens, count=None):
    magic = (20240520, 1) if tokens.itemsize == 2 else (20240801, 7)
    count = len(tokens) if count is None else count
    return struct.pack("<iiI1012x", *magic, count) + tokens.tobytes()

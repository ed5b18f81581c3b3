"""Parquet pages built by hand, and the fuzz target for the kernels that walk them."""

import struct

import numpy as np

from fastload._kernels.pages import Page, inflate_values
from fastload._kernels.row_groups import find_groups, read_groups

PLAIN, RLE, RLE_DICTIONARY = 0, 3, 8


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def thrift(fields):
    """A compact struct, from a dict by id of integers, structs and lists of structs."""
    out, last = b"", 0
    for number, value in fields.items():
        if isinstance(value, dict):
            kind, body = 12, thrift(value)
        elif isinstance(value, list):
            kind, body = 9, bytes([len(value) << 4 | 12]) + b"".join(map(thrift, value))
        else:
            kind, body = 5, varint(2 * value)
        out += bytes([number - last << 4 | kind]) + body
        last = number
    return out + b"\0"


def literal(data):
    return b"\xf4" + struct.pack("<H", len(data) - 1) + data


def inflated(tags):
    """What Snappy's tags give, by the format's description."""
    out, at = bytearray(), 0
    while at < len(tags):
        kind, size = tags[at] & 3, tags[at] >> 2
        extra = [max(0, size - 59), 1, 2, 4][kind]
        number = int.from_bytes(tags[at + 1 : at + 1 + extra], "little")
        at += 1 + extra
        if kind == 0:
            size = (number if extra else size) + 1
            out += tags[at : at + size]
            at += size
            continue
        distance, size = (
            (size >> 3 << 8 | number, 4 + (size & 7)) if kind == 1 else (number, size + 1)
        )
        for _ in range(size):
            out.append(out[-distance])
    return bytes(out)


def pages(data):
    """Each string that the index of a chunk finds lies in the chunk, and inflates as it should."""
    is_snappy, greatest_level = data[:2].ljust(2, b"\0")
    chunk = data[2:]
    if found := find_groups(chunk):
        read_groups(chunk[found[1] : found[3]], found[2], greatest_level)
    dictionary, at = np.empty((0, 4), np.int64), 0
    while 0 < (page := Page(chunk[at:])).size <= len(chunk) - at and page.count < 1000:
        start, at = at + page.header_size, at + page.size
        index = np.empty((page.count, 4), np.int64)
        if not page.index(chunk[start:at], start, is_snappy & 1, greatest_level, dictionary, index):
            return
        dictionary = index if page.is_dictionary else dictionary
        for row in index[index[:, 1] > 0][:20]:
            position, length, size, skip = row.tolist()
            assert 0 < position <= position + size <= len(chunk)
            if skip < 0:
                assert size == length
                continue
            stored, out = np.frombuffer(chunk, np.uint8, size, position), np.empty(length, np.uint8)
            zero = np.zeros(1, np.int64)
            assert inflate_values(stored, zero, row[None], out, zero) == -1
            assert out.tobytes() == inflated(stored.tobytes())[skip : skip + length]


def page_seeds():
    strings = struct.pack("<I", 3) + b"abc" + struct.pack("<I", 12) + b"xy" * 6
    tags = varint(len(strings)) + literal(strings[:13]) + b"\x26\x02\0"
    levels = b"\x03\x05"  # A value, a null and a value.
    for is_snappy, values in enumerate([strings, tags]):
        sizes = {2: len(strings), 3: len(values)}
        plain = thrift({1: 0, **sizes, 5: {1: 2, 2: PLAIN, 3: RLE}}) + values
        yield bytes([is_snappy, 0]) + plain
        detail = {1: 3, 4: PLAIN, 5: len(levels), 6: 0}
        header = thrift({1: 3, 2: len(strings) + 2, 3: len(values) + 2, 8: detail})
        yield bytes([is_snappy, 1]) + header + levels + values
        numbers = struct.pack("<I", len(levels)) + levels + b"\x01\x04\x01"
        body = varint(len(numbers)) + literal(numbers) if is_snappy else numbers
        header = thrift({1: 0, 2: len(numbers), 3: len(body), 5: {1: 3, 2: RLE_DICTIONARY, 3: RLE}})
        first = thrift({1: 2, **sizes, 7: {1: 2, 2: PLAIN}}) + values
        yield bytes([is_snappy, 1]) + first + header + body
    chunk = {3: {4: 1, 5: 9, 6: 99, 7: 90, 9: 4, 12: {3: 0}}}
    yield b"\0\2" + thrift({3: 9, 4: [{1: [chunk, chunk], 3: 9}]})

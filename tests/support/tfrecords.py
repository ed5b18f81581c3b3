"""Protobuf and TFRecord bytes built by hand, so that no reading test trusts fastload's writer.

Messages are plain bytes, and joining two of them is protobuf's merge:

    tfrecord([example(label=ints(3), name=strings(b"cat"))])
"""

import struct
from itertools import accumulate, pairwise

NO_KIND = b""  # a Feature that holds none of the three lists


def _crc_of_byte(value):
    for _ in range(8):
        value = (value >> 1) ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC_TABLE = [_crc_of_byte(value) for value in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = _CRC_TABLE[(crc ^ byte) & 0xFF] ^ (crc >> 8)
    return crc ^ 0xFFFFFFFF


def check(data):
    crc = crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    size = struct.pack("<Q", length)
    return size + check(size)


def frame(payload):
    return header(len(payload)) + payload + check(payload)


def tfrecord(payloads):
    return b"".join(map(frame, payloads))


def starts(payloads):
    """The byte at which each record's frame starts, and then the size of the file."""
    return [0, *accumulate(len(payload) + 16 for payload in payloads)]


def varint(value):
    value &= 2**64 - 1
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def tag(number, wire_type):
    return varint(number << 3 | wire_type)


def field(number, content):
    return tag(number, 2) + varint(len(content)) + content


def int_run(values, packed=True):
    if packed:
        return field(1, b"".join(map(varint, values)))
    return b"".join(tag(1, 0) + varint(value) for value in values)


def float_run(values, packed=True):
    if packed:
        return field(1, struct.pack(f"<{len(values)}f", *values))
    return b"".join(tag(1, 5) + struct.pack("<f", value) for value in values)


def strings(*values):
    return field(1, b"".join(field(1, value) for value in values))


def floats(*values, packed=True):
    return field(2, float_run(values, packed) if values else b"")


def ints(*values, packed=True):
    return field(3, int_run(values, packed) if values else b"")


def entry(key, value):
    return field(1, field(1, key.encode()) + field(2, value))


def example(**features):
    return field(1, b"".join(entry(key, feature) for key, feature in features.items()))


def feature_lists(**lists):
    """The second half of a SequenceExample; `example(...)` makes its context."""
    steps = {key: b"".join(field(1, step) for step in value) for key, value in lists.items()}
    return field(2, b"".join(entry(key, value) for key, value in steps.items()))


def numbered(ids):
    """Examples of differing sizes: record i has `id` i, `name` b"r<i>" and i % 4 `tokens`."""
    return [example(id=ints(i), name=strings(b"r%d" % i), tokens=ints(*range(i % 4))) for i in ids]


def numbered_columns(ids):
    """What `numbered(ids)` holds, in the form of `as_lists`."""
    return {
        "id": list(ids),
        "name": [b"r%d" % i for i in ids],
        "tokens": [list(range(i % 4)) for i in ids],
    }


def as_lists(columns):
    return {name: column.tolist() for name, column in columns.items()}


def write(path, payloads):
    path.write_bytes(tfrecord(payloads))
    return path


def write_shards(folder, sizes):
    """Files of `numbered` records whose ids run on from one file to the next."""
    return [
        write(folder / f"part-{shard}.tfrecord", numbered(range(start, stop)))
        for shard, (start, stop) in enumerate(pairwise([0, *accumulate(sizes)]))
    ]


def flipped(data, *offsets, bit=0):
    damaged = bytearray(data)
    for offset in offsets:
        damaged[offset] ^= 1 << bit
    return bytes(damaged)

"""Recognising what `tf.io.serialize_tensor` writes, which is easily taken for a raw array.

It is a TensorProto: field 1 is the dtype, 2 the shape, and 4 the array's bytes. The shape repeats
field 2, a message for each axis whose field 1 is the length.
"""

import re

VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
START = re.compile(rb'\x08[\1-\x20]\x12.(?:\x12[\2-\n]\x08%s)*"(%s)' % (VARINT, VARINT), re.DOTALL)


def is_one(value: memoryview) -> bool:
    """Whether the value starts so, and the array's bytes then fill it exactly."""
    match = START.match(value)
    if not match:
        return False
    size = sum((byte & 0x7F) << 7 * k for k, byte in enumerate(match[1]))
    return match.end() + size == len(value)

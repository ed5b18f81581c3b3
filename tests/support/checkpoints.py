"""safetensors files built by hand, and a source that has to be fetched."""

import json
import threading

import numpy as np

from fastload._core.source import Seekable

CODES = {"f8": "F64", "f4": "F32", "f2": "F16", "i8": "I64", "i4": "I32", "u1": "U8", "b1": "BOOL"}


def packed(tensors, metadata=None, codes=None):
    """Unlike any writer's, its tensors are unaligned, and its header isn't in their order."""
    entries, data = {}, bytearray()
    for name, array in tensors.items():
        code = (codes or {}).get(name) or CODES[array.dtype.str[1:]]
        offsets = [len(data), len(data) + array.nbytes]
        entries[name] = {"dtype": code, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    entries = dict(reversed(entries.items())) | ({"__metadata__": metadata} if metadata else {})
    text = json.dumps(entries).encode()
    return len(text).to_bytes(8, "little") + text + bytes(data)


def sharded(folder, *shards):
    """Write a checkpoint, and return the path of its index."""
    homes = {}
    for number, tensors in enumerate(shards):
        (folder / f"model-{number}.safetensors").write_bytes(packed(tensors))
        homes |= dict.fromkeys(tensors, f"model-{number}.safetensors")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": homes}))
    return index


def values(*shape, dtype="f4"):
    return (np.random.default_rng(shape).random(shape) * np.float64(200)).astype(dtype)


def assert_equal(got, want):
    assert got.keys() == want.keys()
    for name, array in want.items():
        np.testing.assert_array_equal(got[name], array, name, strict=True)


class Fetched(Seekable):
    """Bytes with no native handle. It notes each read, and how many were under way at once."""

    in_flight, widest_gap, largest_read = 4, 256, 1 << 16

    def __init__(self, data):
        self.data, self.size, self.path, self.reads = data, len(data), "far/away", []
        self.readers, self.company = set(), None

    def read_at(self, buffer, offset):
        self.reads.append(len(buffer))
        if self.company and offset > 8:
            self.readers.add(threading.get_ident())
            self.company.set() if len(self.readers) > 1 else self.company.wait(10)
        buffer[:] = self.data[offset : offset + len(buffer)]

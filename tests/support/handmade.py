"""File bytes built with struct and numpy, never with fastload, and ways to compare results."""

import bz2
import gzip
import io
import lzma
import struct
import tracemalloc
import zipfile
import zlib
from typing import Any, NamedTuple

import numpy as np

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
FLOATS = ["f2", "f4", "f8"]
NUMBERS = ["b1", *INTEGERS, *FLOATS]
IDX_TYPES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
PACK = {"gzip": gzip.compress, "zlib": zlib.compress, "xz": lzma.compress, "bz2": bz2.compress}

# Values


def noise(shape, dtype="u1", seed=0):
    """Seeded values: integers over their whole range, floats within 1,000 of zero."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = rng.integers(info.min, info.max, shape, dtype.newbyteorder("="), endpoint=True)
    elif dtype.kind == "b":
        values = rng.integers(0, 2, shape)
    elif dtype.kind == "c":
        values = rng.uniform(-1000, 1000, shape) + 1j * rng.uniform(-1000, 1000, shape)
    else:
        values = rng.uniform(-1000, 1000, shape)
    return np.array(values, dtype)


def labels(count, classes=10, seed=0):
    return np.random.default_rng(seed).integers(0, classes, count, np.uint8)


def cifar10_columns(count, seed=0):
    return {"image": noise((count, 3, 32, 32), seed=seed), "label": labels(count, 10, seed)}


def cifar100_columns(count, seed=0):
    fine = labels(count, 100, seed)
    return {"image": noise((count, 3, 32, 32), seed=seed), "coarse_label": fine // 5, "label": fine}


def rsv_columns(count, size=784, seed=0):
    return {"image": noise((count, size), seed=seed), "label": labels(count, 10, seed)}


def take(data, rows):
    """Index an array, or each array of a dict."""
    return {k: v[rows] for k, v in data.items()} if isinstance(data, dict) else data[rows]


def join(parts):
    """Concatenate arrays, or dicts of arrays."""
    if isinstance(parts[0], dict):
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate(parts)


# Formats


def cifar(columns):
    heads = [columns[name] for name in ("coarse_label", "label") if name in columns]
    return np.column_stack([*heads, columns["image"].reshape(-1, 3072)]).astype("u1").tobytes()


def cifar_pickle(columns, *, label_arrays=False, core="numpy.core"):
    """CIFAR's "python version", in the opcodes that Python 2 writes under protocol 2."""

    def string(data):
        return b"T" + struct.pack("<i", len(data)) + data

    def integers(values):
        return b"".join(b"J" + struct.pack("<i", value) for value in values)

    def array(values):
        order, code = values.dtype.str[0].encode(), values.dtype.str[1:].encode()
        empty = (
            f"c{core}.multiarray\n_reconstruct\ncnumpy\nndarray\n".encode() + b"K\0\x85U\1b\x87R"
        )
        dtype = b"cnumpy\ndtype\n" + string(code) + b"K\0K\1\x87R"
        dtype += b"(K\3" + string(order) + b"NNN" + integers([-1, -1, 0]) + b"tb"
        shape = b"(" + integers(values.shape) + b"t"
        return empty + b"(K\1" + shape + dtype + b"\x89" + string(values.tobytes()) + b"tb"

    def label_list(values):
        return array(values.astype("<i8")) if label_arrays else b"](" + integers(values) + b"e"

    items = {b"batch_label": string(b"batch 1"), b"data": array(columns["image"].reshape(-1, 3072))}
    if "coarse_label" in columns:
        items[b"coarse_labels"] = label_list(columns["coarse_label"])
        items[b"fine_labels"] = label_list(columns["label"])
    else:
        items[b"labels"] = label_list(columns["label"])
    items[b"filenames"] = b"](" + string(b"frog.png") * len(columns["label"]) + b"e"
    return b"\x80\2}(" + b"".join(string(key) + value for key, value in items.items()) + b"u."


def rsv(columns, *, length_counts_label=True):
    images = columns["image"]
    length = struct.pack("<i", images.shape[1] + length_counts_label)
    pairs = zip(images, columns["label"], strict=True)
    records = (length + image.tobytes() + bytes([label]) for image, label in pairs)
    return struct.pack("<i", len(images)) + b"".join(records)


def idx(array):
    code = array.dtype.str[1:]
    header = struct.pack(f">2xBB{array.ndim}I", IDX_TYPES[code], array.ndim, *array.shape)
    return header + array.astype(">" + code).tobytes()


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asarray(array), version)
    return file.getvalue()


def npy_with_header(header, data=b"", version=1):
    """An npy file with exactly this header text, and no padding."""
    text = header.encode() + b"\n"
    size = struct.pack("<H" if version == 1 else "<I", len(text))
    return b"\x93NUMPY" + bytes([version, 0]) + size + text + data


def npz(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, array in members.items():
            archive.writestr(f"{name}.npy", npy(array))
    return file.getvalue()


def little(array):
    return array.astype(array.dtype.newbyteorder("<")).tobytes()


def vecs(rows):
    return b"".join(struct.pack("<i", len(row)) + little(row) for row in rows)


def bin_matrix(*arrays):
    """fbin and its kin from one array; a ground-truth file from ids and distances."""
    return struct.pack("<II", *arrays[0].shape) + b"".join(map(little, arrays))


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def string_tensor(strings, layout):
    lengths = [len(string) for string in strings]
    if layout == "c_api":
        elements = [varint(len(string)) + string for string in strings]
        offsets = np.cumsum([0, *map(len, elements)], dtype=np.uint64)[:-1]
        return offsets.tobytes() + b"".join(elements)
    check = masked_crc32c(np.array(lengths, "<u4").tobytes()) if layout == "checkpoint" else b""
    return b"".join(map(varint, lengths)) + check + b"".join(strings)


# One file of each format


class Sample(NamedTuple):
    name: str
    content: bytes
    data: Any

    def write(self, folder):
        return write(folder / self.name, self.content)


_RECIPES = {
    "cifar10": ("data_batch_1.bin", cifar, cifar10_columns),
    "cifar100": ("train.bin", cifar, cifar100_columns),
    "cifar-pickle": ("data_batch_1", cifar_pickle, cifar10_columns),
    "rsv": ("mnist.rsv", rsv, lambda n, seed: rsv_columns(n, seed=seed)),
    "idx": ("images-idx3-ubyte", idx, lambda n, seed: noise((n, 4, 5), "u1", seed)),
    "npy": ("array.npy", npy, lambda n, seed: noise((n, 4, 5), "f4", seed)),
    "npz": ("arrays.npz", npz, lambda n, seed: {"x": noise((n, 3), "f8", seed), "y": labels(n)}),
    "fvecs": ("base.fvecs", vecs, lambda n, seed: noise((n, 6), "f4", seed)),
    "ivecs": ("base.ivecs", vecs, lambda n, seed: noise((n, 6), "i4", seed)),
    "bvecs": ("base.bvecs", vecs, lambda n, seed: noise((n, 6), "u1", seed)),
    "fbin": ("base.fbin", bin_matrix, lambda n, seed: noise((n, 6), "f4", seed)),
    "ibin": ("base.ibin", bin_matrix, lambda n, seed: noise((n, 6), "i4", seed)),
    "u8bin": ("base.u8bin", bin_matrix, lambda n, seed: noise((n, 6), "u1", seed)),
    "i8bin": ("base.i8bin", bin_matrix, lambda n, seed: noise((n, 6), "i1", seed)),
    "groundtruth": (
        "truth.ibin",
        lambda columns: bin_matrix(columns["ids"], columns["distances"]),
        lambda n, seed: {"ids": noise((n, 6), "i4", seed), "distances": noise((n, 6), "f4", seed)},
    ),
}
FORMATS = list(_RECIPES)
WRITABLE = [name for name in FORMATS if name != "cifar-pickle"]


def sample(format, count=12, seed=0):
    """A file's usual name, its bytes and what `load` should return for it."""
    name, build, make = _RECIPES[format]
    data = make(count, seed)
    return Sample(name, build(data), data)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def patch(content, offset, replacement):
    return content[:offset] + replacement + content[offset + len(replacement) :]


def flip(content, offset):
    offset %= len(content)
    return patch(content, offset, bytes([content[offset] ^ 1]))


class Trickle(io.RawIOBase):
    """A nameless stream that can't seek and gives at most `step` bytes a read, as a pipe may."""

    def __init__(self, content, step=1000):
        self._file, self._step = io.BytesIO(content), step

    def readable(self):
        return True

    def readinto(self, buffer):
        return self._file.readinto(memoryview(buffer).cast("B")[: self._step])


# Comparing


def assert_same(got, want):
    """`got` has `want`'s shape and values, and its dtype in native order; dicts field by field."""
    __tracebackhide__ = True
    if isinstance(want, dict):
        assert type(got) is dict, f"a {type(got).__name__}, not a dict"
        assert set(got) == set(want), f"fields are {list(got)}, not {list(want)}"
        for name in want:
            assert_same(got[name], want[name])
        return
    assert type(got) is np.ndarray, f"a {type(got).__name__}, not an array"
    want = np.asarray(want)
    np.testing.assert_array_equal(got, want.astype(want.dtype.newbyteorder("=")), strict=True)


def assert_mentions(problem, *words):
    """The message of an exception or warning has each word, in any case, outside its path."""
    __tracebackhide__ = True
    text = str(problem).replace(getattr(problem, "path", None) or "\0", "").lower()
    for word in words:
        assert word.lower() in text, f"{word!r} is not in: {problem}"


def peak_memory(function):
    """What `function` returns, and the most bytes that Python and numpy held for it at once."""
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def random_view(shape, seed):
    """A parent's shape, and a function that takes a view of `shape` from such a parent.

    The view is padded, stepped, reversed and transposed at random.
    """
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(shape))
    sizes, cuts = [], []
    for axis in order:
        before, after, step = rng.integers(3), rng.integers(3), rng.integers(1, 3)
        sizes.append(before + shape[axis] * step + after)
        cuts.append(slice(before, before + shape[axis] * step, step))
    flips = tuple(slice(None, None, rng.choice([1, 1, -1])) for _ in shape)
    return tuple(sizes), lambda parent: parent[tuple(cuts)][flips].transpose(np.argsort(order))

"""What `make fuzz` runs. A target takes any bytes, and raises only if fastload is at fault.

An input's first two bytes choose the options, and the rest is the file. Besides not crashing, the
ways of reading a file must agree with each other.
"""

import gzip
import pickle
import struct
import tarfile
import warnings
import zipfile
from contextlib import suppress

import checkpoints
import handmade
import image_shards
import numpy as np
import tfrecords
from handmade import PACK, Trickle, noise
from tfrecords import example, feature_lists, floats, ints, strings

import fastload as fl
from fastload._kernels.tfrecord import masked_crc32c

MAX_BYTES = 1 << 22


def contents(result):
    """A comparable form of a result. It stays small when there are very many empty rows."""
    if isinstance(result, dict):
        return {name: contents(column) for name, column in result.items()}
    if isinstance(result, fl.Ragged):
        offsets = result.offsets
        assert offsets[0] == 0 and offsets[-1] == len(result.values)
        assert (offsets[1:] >= offsets[:-1]).all()
        return type(result), offsets.tobytes(), contents(result.values)
    if result.dtype.names:  # The padding between fields holds anything.
        return [contents(result[name]) for name in result.dtype.names]
    return result.dtype, result.shape, result.tobytes() if result.nbytes else b""


def load(source, **options):
    """The result or None if it was refused, and whether anything was skipped."""
    with warnings.catch_warnings(record=True, action="always", category=fl.DataLossWarning) as lost:
        try:
            return fl.load(source, max_bytes=MAX_BYTES, **options), bool(lost)
        except fl.FormatError:
            return None, False


def read_two_ways(content, how, format, name=None):
    """Load `content`, and check the result against one other way of reading it."""

    def source():
        data = gzip.compress(content, 1, mtime=0) if how & 1 else content
        if not how & 2:
            return data
        stream = Trickle(data, 700)
        stream.name = name
        return stream

    whole, _ = load(source(), format=format)
    other = how >> 2 & 3
    if other == 0:
        fl.verify(source(), format=format)  # It never raises, whatever it finds.
    elif other == 1:
        rest, skipped = load(source(), format=format, on_error="skip")
        if whole is not None:
            assert not skipped and contents(rest) == contents(whole)
    elif whole is not None:
        columns = list(whole.values()) if isinstance(whole, dict) else [whole]
        if all(getattr(column, "ndim", 1) for column in columns):
            counts = {len(column) for column in columns}
            if len(counts) == 1 and max(counts) < 1 << 16:
                rows = slice(None, None, -1 if other == 2 else 2)
                some, _ = load(source(), format=format, rows=rows)
                assert contents(some) == contents(handmade.take(whole, rows))


# Every format with a header or a container

NAMES = {format: handmade.sample(format, 1).name for format in handmade.FORMATS}
NAMES |= {"tfrecord": "a.tfrecord", "tfrecord-raw": "a.tfrecord"}
NAMES |= {"safetensors": "a.safetensors"}
FORMATS = list(NAMES)


def files(data):
    which, how = data[:2].ljust(2, b"\0")
    format = FORMATS[(which & 127) % len(FORMATS)]
    read_two_ways(data[2:], how, format if which & 128 else None, NAMES[format])


def file_seeds():
    small = [f for f in handmade.FORMATS if f != "rsv"]
    seeds = [(f, handmade.sample(f, 1 if "cifar" in f else 3).content) for f in small]
    record = np.dtype([("a", ">i2", (2,)), ("é", [("b", "S3"), ("c", "M8[s]")])], align=True)
    arrays = [np.zeros(2, record), noise((3, 2), ">c8").T, np.float16(1), np.array(["a", "bc"])]
    seeds += [("npy", handmade.npy(array, (3, 0))) for array in arrays]
    seeds += [("npy", pack(handmade.npy(noise(9)))) for pack in PACK.values()]
    for method in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2):
        seeds.append(("npz", handmade.npz({"x": noise(4)}, method)))
    tensors = {"a": noise((2, 3), "f4"), "b": noise(2, "u1")}
    seeds.append(("safetensors", checkpoints.packed(tensors, {"key": "value"})))
    seeds.append(("rsv", handmade.rsv(handmade.rsv_columns(3, 5))))
    seeds.append(("idx", handmade.idx(noise((2, 3), "f8"))))
    seeds.append(("tfrecord", tfrecords.tfrecord(tfrecords.numbered(range(3)))))
    for format, content in seeds:
        for given, how in [(0, 2), (0, 4), (128, 8), (128, 15)]:
            yield bytes([FORMATS.index(format) | given, how]) + content


# TFRecord, with the checksums made here so that mutations reach the protobuf parser

SEPARATOR = b"\xfe\xfe"
EXAMPLES = [
    None,
    "tfrecord-raw",
    fl.Example({"i": fl.Feature("int64"), "f": fl.Feature("float32", (2,), default=1.0)}),
    fl.Example({"i": fl.Feature("int64", (None,)), "s": fl.Feature(bytes, (None,))}),
    fl.Example({"s": fl.Feature("<u2", (2,), raw=True), "f": fl.Feature("float32", (None, 2))}),
    fl.Example({"s": fl.Feature(">u2", (None,), raw=True), "i": fl.Feature("int8", default=0)}),
    fl.Example(
        {"s": fl.Feature(bytes, default=b"x")},
        lists={"I": fl.Feature("int64", (None,)), "S": fl.Feature(bytes)},
    ),
    None,
]


def _checked(data):
    crc = masked_crc32c(data)  # The hand-made one would take most of the time.
    return data + struct.pack("<I", crc)


def examples(data):
    which, how = data[:2].ljust(2, b"\0")
    frames = []
    for part in data[2:].split(SEPARATOR):
        if part[:1] == b"\xfd":  # bytes between records
            frames.append(part[1:])
        elif part[:1] == b"\xfc":  # a header with any length
            frames.append(_checked(part[1:9]) + part[9:])
        else:
            frames.append(_checked(struct.pack("<Q", len(part))) + _checked(part))
    format = EXAMPLES[which % len(EXAMPLES)]
    try:
        read_two_ways(b"".join(frames), how, format or "tfrecord")
    except fl.CheckError:
        if format is not EXAMPLES[5]:  # the one that narrows
            raise


def example_seeds():
    plain = example(i=ints(7), f=floats(1, 2), s=strings(b"abcd"))
    loose = example(i=ints(-1, 300, packed=False), f=floats(1, 2, packed=False), s=strings())
    steps = plain + feature_lists(I=[ints(1, 2), ints()], S=[strings(b"a"), strings(b"")])
    unknown = plain + tfrecords.tag(5, 3) + tfrecords.tag(6, 1) + bytes(8) + tfrecords.tag(5, 4)
    damaged = [plain, b"\xfdjunk", plain, b"\xfc" + struct.pack("<Q", 99), plain]
    long = example(i=ints(*range(100, 140)), n=tfrecords.NO_KIND)
    for parts in [[plain] * 2, [plain, loose, b""], [steps] * 2, [unknown, long], damaged]:
        for which in range(len(EXAMPLES)):
            for how in (0, 4, 7, 8):
                yield bytes([which, how]) + SEPARATOR.join(parts)


# Records that hold their own lengths, and string tensors

LAYOUTS = [
    fl.Layout([("n", "u1"), ("v", "<u2", ("n",))]),
    fl.Layout([("n", "<i8"), ("m", ">u8"), ("v", "<f4", ("n", "m"))]),
    fl.Layout([("n", "i1"), ("m", "<u4"), ("v", "u1", ("n", 2, "m", 3)), ("w", ">f8", ("m",))]),
    fl.Layout([("n", ">i2"), ("v", "S3", ("n",)), ("m", "u1"), ("w", "<i8", ("m",))], align=True),
    fl.Layout([("n", "<u4"), ("v", "u1", ("n", "n", "n"))], header=[("c", "<i8")], count="c"),
    fl.Layout([("a", ">u2", 3), ("b", "?")], header=[("c", "<u8")], count="c"),
]
TENSORS = ["c_api", "tensor_content", "checkpoint"]


def layouts(data):
    which, how = data[:2].ljust(2, b"\0")
    which %= len(LAYOUTS) + len(TENSORS)
    if which < len(LAYOUTS):
        return read_two_ways(data[2:], how, LAYOUTS[which])
    layout = TENSORS[which - len(LAYOUTS)]
    with suppress(fl.FormatError):
        decoded = fl.tf_string.decode(data[2:], how, layout=layout)
        assert len(decoded) == how
        again = handmade.string_tensor(decoded.tolist(), layout)
        assert fl.tf_string.encode(decoded, layout=layout) == again


def layout_seeds():
    records = [
        (b"\2" + bytes(4)) * 2,
        (struct.pack("<q", 2) + struct.pack(">Q", 1) + bytes(8)) * 2,
        (struct.pack("<bI", 1, 1) + bytes(14)) * 2,
        (b"\0\1abc\1\0\0" + bytes(8)) * 2,
        struct.pack("<qI8xI1x", 2, 2, 1),
        struct.pack("<Q14x", 2),
    ]
    for which, content in enumerate(records):
        for how in (0, 4, 7, 8):
            yield bytes([which, how]) + content
    for which, layout in enumerate(TENSORS, len(LAYOUTS)):
        yield bytes([which, 3]) + handmade.string_tensor([b"a", b"", bytes(130)], layout)


# CIFAR's pickles

# An image's bytes would soak up most mutations, so a short mark stands for them.
IMAGE, IMAGE_MARK = b"\7" * 3072, b"\xfe\xfe"


def pickles(data):
    how = data[1] if len(data) > 1 else 0
    read_two_ways(data[2:].replace(IMAGE_MARK, IMAGE, 4), how, "cifar-pickle")


def pickle_seeds():
    for make in (handmade.cifar10_columns, handmade.cifar100_columns):
        columns = make(2) | {"image": np.full((2, 3, 32, 32), 7, "u1")}
        for arrays in (False, True):
            content = handmade.cifar_pickle(columns, label_arrays=arrays)
            yield b"\0\x08" + content.replace(IMAGE, IMAGE_MARK)
    batch = {b"data": np.full((2, 3072), 7, "u1", order="F"), b"labels": [1, 2]}
    for protocol in (3, 4):
        yield b"\0\4" + pickle.dumps(batch, protocol).replace(IMAGE, IMAGE_MARK)
    yield b"\0\0" + pickle.dumps({"data": [1, 2**70, None, True, ("a", "b")], "labels": {}}, 0)
    yield b"\0\0(dp1\nS'labels'\np2\n(lp3\nI1\naL2L\nasS'da\\x74a'\ng3\ns."


# Images

IMAGES = [
    fl.Image((5, 9), crop=None, convert="float32"),
    fl.Image(7, crop="random-resized", scale=(0.001, 1), flip=True, channels_last=True),
    fl.Image(17, crop="random", resize=12, pad=3, mode="L", convert="float16"),
    fl.Image((33, 2), resize=40),
]


def images(data):
    """A pair of copies gives two images or an error, and the crop stays inside its own place."""
    image = IMAGES[data[0] % len(IMAGES) if data else 0]
    ds = fl.open(fl.Strings(data[2:] * 2, np.arange(3) * len(data[2:])), convert=image)
    dtype, shape = ds.schema
    out = np.full((5, *shape), 7, dtype)
    with suppress(fl.FormatError):
        ds.take([0, 1], out=out[1::2])
    assert (out[::2] == 7).all()


def image_seeds():
    from pictures import encode, random_pixels

    kinds = [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("WEBP", {})]
    for which in range(len(IMAGES)):
        for kind, options in kinds:
            yield bytes([which, 0]) + encode(random_pixels(20, 35, 3), kind, **options)


# Tars, with the checksums made here so that mutations reach what the headers say


def tars(data):
    which, how = data[:2].ljust(2, b"\0")
    blocks = [each.ljust(512, b"\0")[:512] for each in data[2:].split(SEPARATOR)[:64]]
    mended = [image_shards.signed(each) if each[257:259] == b"us" else each for each in blocks]
    read_two_ways(b"".join(blocks if which & 1 else mended), how, "webdataset")


def tar_seeds():
    for dialect in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        members = [("d", {"type": tarfile.DIRTYPE})]
        for k, key in enumerate(["a", "d/" * 55 + "b"]):
            members += [(f"{key}.cls", b"-12"), (f"{key}.npy", handmade.npy(noise((k, 2))))]
        content = image_shards.tar(members, dialect)[:8192]
        blocks = [content[at : at + 512].rstrip(b"\0") for at in range(0, len(content), 512)]
        for how in (0, 4, 7, 8):
            yield bytes([0, how]) + SEPARATOR.join(blocks)


def recordio(data):
    read_two_ways(data[2:], data[1] if len(data) > 1 else 0, "recordio")


def recordio_seeds():
    images = [b"abc", b"abcd" + image_shards.MAGIC * 2]
    contents = [image_shards.insightface(images, order) for order in ("0ip", "i0p", "i")]
    contents.append(contents[2] + image_shards.image_record(b"x", [1, 2], 3))
    return [bytes([0, how]) + content for content in contents for how in (0, 4, 7, 8)]


TARGETS = {
    "tars": (tars, tar_seeds),
    "recordio": (recordio, recordio_seeds),
    "files": (files, file_seeds),
    "examples": (examples, example_seeds),
    "layouts": (layouts, layout_seeds),
    "pickles": (pickles, pickle_seeds),
    "images": (images, image_seeds),
}

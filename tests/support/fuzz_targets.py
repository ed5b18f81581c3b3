"""What `make fuzz` runs. A target takes any bytes, and raises only if fastload is at fault.

An input's first two bytes choose the options, and the rest is the file. Besides not crashing, the
ways of reading a file must agree with each other.
"""

import gzip
import json
import pickle
import random
import re
import struct
import tarfile
import warnings
import zipfile
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import checkpoints
import corpora
import handmade
import image_shards
import numpy as np
import parquet_pages
import tfrecords
from handmade import PACK, Trickle, noise
from json_records import columns_of, random_object, random_text, random_value, same
from tfrecords import example, feature_lists, floats, ints, strings

import fastload as fl
from fastload._formats.safetensors import header as safetensors_header
from fastload._formats.tfrecord.example import ExampleDecoder
from fastload._kernels.example import Parser
from fastload._kernels.tfrecord import masked_crc32c
from fastload._kernels.varints import unpack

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


def indexed(path, rows, **options):
    """As `load`, but through a dataset, which finds its records first."""
    with warnings.catch_warnings(action="ignore", category=fl.DataLossWarning):
        try:
            with fl.open(path, cache_dir=path.with_name("cache"), **options) as ds:
                return ds[rows]
        except fl.FormatError:
            return None


@contextmanager
def folder_with(files):
    with TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        yield Path(folder)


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
NAMES |= {"safetensors": "a.safetensors", "llmc": "a.bin"}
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
    seeds += [("llmc", corpora.llmc(noise(3, dtype))) for dtype in ("<u2", "<u4")]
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


# The shortcuts of the Example decoder: c/varint.h and c/replay.h. A sanitizer can't see a read that
# strays into the next record of a chunk, so these also call the kernels on buffers of exact size.

WANTED_INTEGERS = ExampleDecoder(fl.Example({"i": fl.Feature("int64", (None,))})).wanted


def plain_varints(run):
    """The values, read a byte at a time, or None if one is cut off or has over ten bytes."""
    values, value, shift = [], 0, 0
    for byte in run:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            values.append(value % (1 << 64))
            value = shift = 0
        elif shift == 70:
            return None
    return None if shift else values


def varints(data):
    """A run is decoded as a plain loop does it, and never into an array of another length."""
    run, expected = data[2:], plain_varints(data[2:])
    count = max(0, sum(byte < 128 for byte in run) + int.from_bytes(data[:1], signed=True))
    out, fits = np.empty(count, np.uint64), expected is not None and count == len(expected)
    try:
        unpack(np.frombuffer(run, "u1").copy(), out)
    except ValueError:
        assert not fits
    else:
        assert fits and out.tolist() == expected
    # The Example decoder checks and counts the run, and keeps it packed.
    payload = example(i=tfrecords.field(3, tfrecords.field(1, run)))
    whole, bounds = np.frombuffer(payload, "u1").copy(), np.int64([0, len(payload)])
    [(kept, levels, *_)], failed = Parser(WANTED_INTEGERS, False).decode(whole, *bounds[:, None])
    assert bool(failed) == (expected is None)
    assert failed or (bytes(kept), levels[0][-1]) == (run, len(expected))


def varint_seeds():
    for bits in (7, 17, 28, 35, 56, 64):
        for count in (1, 7, 40, 600):
            values = noise(count, "u8") >> (64 - bits + noise(count, "u1") % bits)
            yield b"\0\0" + b"".join(map(tfrecords.varint, values.tolist()))


SCALARS = {"i": "int64", "f": "float32", "eight_ch": "int64", "a/name/of/several/words": "float32"}
TABLES = [
    fl.Example({name: fl.Feature(SCALARS[name], default=default) for name in names})
    for names in (SCALARS, ["i"], ["f", "eight_ch"])
    for default in (None, 3)
]
WANTED = [ExampleDecoder(table).wanted for table in TABLES]


def _decoded(wanted, payloads):
    """The bytes of each column, and the payloads that were refused."""
    bounds = np.cumsum([0, *map(len, payloads)], dtype=np.int64)
    data = np.frombuffer(b"".join(payloads), "u1").copy()
    cells, failed = Parser(wanted, False).decode(data, bounds[:-1], bounds[1:])
    return [bytes(column[0]) for column in cells], [problem[0] for problem in failed]


def replays(data):
    """Records give together what they give one by one, when there is nothing to replay."""
    wanted = WANTED[data[0] % len(WANTED) if data else 0]
    payloads = data[2:].split(SEPARATOR)[:8]
    # A record that is there twice is its own model, however odd it is.
    payloads += payloads[-1:] * (data[1:2] == b"\1")
    alone = [_decoded(wanted, [payload]) for payload in payloads]
    columns = [b"".join(each[k] for each, _ in alone) for k in range(len(wanted))]
    assert _decoded(wanted, payloads) == (columns, [k for k, (_, bad) in enumerate(alone) if bad])


def replay_seeds():
    def record(number):
        kinds = {"int64": ints(number), "float32": floats(number)}
        return example(**{name: kinds[kind] for name, kind in SCALARS.items()}, s=strings(b"ab"))

    for which in range(len(TABLES)):
        for numbers in [(1, 2), (300, 1 << 55, 1 << 56), (-1, 0, -2)]:
            yield bytes([which, len(numbers) % 2]) + SEPARATOR.join(map(record, numbers))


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


def _with_right_checksums(png):
    png, at = bytearray(png), 8
    while (end := at + 8 + int.from_bytes(png[at : at + 4])) + 4 <= len(png):
        png[end : end + 4], at = zlib.crc32(png[at + 4 : end]).to_bytes(4), end + 4
    return bytes(png)


def images(data):
    """A pair of copies gives two images or an error, and the crop stays inside its own place."""
    image, encoded = IMAGES[data[0] % len(IMAGES) if data else 0], data[2:]
    if encoded.startswith(b"\x89PNG") and not data[1]:
        encoded = _with_right_checksums(encoded)
    ds = fl.open(fl.Strings(encoded * 2, np.arange(3) * len(encoded)), convert=image)
    dtype, shape = ds.schema
    out = np.full((5, *shape), 7, dtype)
    with suppress(fl.FormatError):
        ds.take([0, 1], out=out[1::2])
    assert (out[::2] == 7).all()


def image_seeds():
    from pictures import encode, random_pixels

    kinds = [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("WEBP", {})]
    # Restart markers, a thumbnail's own markers inside a segment, and an orientation.
    thumbnail = encode(random_pixels(2, 2, 3))
    turned = b"Exif\0\0II*\0" + struct.pack("<IHHHII4x", 8, 1, 0x112, 3, 1, 6)
    kinds += [("JPEG", {"restart_marker_blocks": 1, "exif": turned + thumbnail})]
    kinds += [("PNG", {"exif": turned}), ("WEBP", {"exif": turned})]
    for which in range(len(IMAGES)):
        for kind, options in kinds:
            yield bytes([which, 0]) + encode(random_pixels(20, 35, 3), kind, **options)


GEOMETRY = struct.Struct("<BB4HBB")


def resizes(data):
    """The bytes choose sizes and options. However it is cropped, a flat picture stays flat."""
    from pictures import attempt, encode

    which, how, *sides, resize, pad = GEOMETRY.unpack_from(data.ljust(GEOMETRY.size, b"\0"))
    height, width, *size = (
        1 + side % most for side, most in zip(sides, (700, 700, 99, 99), strict=True)
    )
    options = [
        {"crop": None},
        {"crop": "center", "resize": resize or None},
        {"crop": "random", "resize": resize or None, "pad": pad},
        {"crop": "random-resized", "scale": ((1 + pad) / 256, 1), "ratio": (1 / (1 + resize), 9)},
    ][which & 3]
    options |= {"flip": bool(which & 4), "channels_last": bool(which & 8)}
    options |= {"mode": "L" if which & 16 else "RGB"}
    options |= {"convert": [None, "float16", "float32", "float64"][which >> 5 & 3]}
    picture = np.full((height, width, 3) if how & 1 else (height, width), 128, np.uint8)
    records = picture[None]
    if how & 2:
        records = [encode(picture, subsampling=(how >> 2 & 3) % 3, progressive=bool(how & 16))]
    try:
        result, problems = attempt(fl.Image(size, **options), records, seed=how)
    except ValueError:
        assert which & 3 in (1, 2)  # The others can make any size from any picture.
    else:
        levels = [128, 0] if which & 3 in (1, 2) else [128]
        # Padding is black, and is added after scaling.
        assert problems or np.isin(result.round(), levels).all()


def resize_seeds():
    for which in (0, 1, 2, 3, 77, 118):
        for how, height, width in [(0, 0, 600), (1, 30, 40), (11, 400, 300), (18, 16, 8)]:
            yield GEOMETRY.pack(which, how, height, width, 6, 16, 20, 2)


# Tars, with the checksums made here so that mutations reach what the headers say


LARGE = 2 << 20
LARGE_MEMBER = image_shards.tar([("large.bin", bytes(LARGE))])[:512]


def tars(data):
    which, how = data[:2].ljust(2, b"\0")
    blocks = [each.ljust(512, b"\0")[:512] for each in data[2:].split(SEPARATOR)[:64]]
    mended = [image_shards.signed(each) if each[257:259] == b"us" else each for each in blocks]
    content = b"".join(blocks if which & 1 else mended)
    if not which & 2:
        return read_two_ways(content, how, "webdataset")
    # Only a large file on disk is scanned without reading its members' bodies.
    with folder_with({"a.tar": LARGE_MEMBER}) as folder:
        with (folder / "a.tar").open("r+b") as file:
            file.seek(512 + LARGE)
            file.write(content)
        options = {"fields": "__key__", "on_error": "skip" if how & 1 else "raise"}
        streamed = load(folder / "a.tar", **options)[0]
        skimmed = indexed(folder / "a.tar", slice(None), **options)
    assert streamed is None or contents(skimmed) == contents(streamed)


def tar_seeds():
    for dialect in (tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        members = [("d", {"type": tarfile.DIRTYPE})]
        for k, key in enumerate(["a", "d/" * 55 + "b"]):
            members += [(f"{key}.cls", b"-12"), (f"{key}.npy", handmade.npy(noise((k, 2))))]
        content = image_shards.tar(members, dialect)[:8192]
        blocks = [content[at : at + 512].rstrip(b"\0") for at in range(0, len(content), 512)]
        for which, how in [(0, 0), (0, 4), (0, 7), (0, 8), (2, 0), (2, 1)]:
            yield bytes([which, how]) + SEPARATOR.join(blocks)


def recordio(data):
    read_two_ways(data[2:], data[1] if len(data) > 1 else 0, "recordio")


def recordio_seeds():
    images = [b"abc", b"abcd" + image_shards.MAGIC * 2]
    contents = [image_shards.insightface(images, order) for order in ("0ip", "i0p", "i")]
    contents.append(contents[2] + image_shards.image_record(b"x", [1, 2], 3))
    return [bytes([0, how]) + content for content in contents for how in (0, 4, 7, 8)]


# safetensors, with the header's size made here so that mutations reach its JSON


def _refuse(constant):
    raise ValueError(constant)


def headers(data):
    """What the kernel accepts is JSON, and says what the json module finds in it."""
    text = data[2:]
    try:
        header = safetensors_header.parse(text, None)
    except ValueError:
        return
    entries = json.loads(text.decode(), parse_constant=_refuse, parse_int=float)
    assert header.metadata == (entries.pop("__metadata__", None) or {})
    assert sorted(header.names) == sorted(entries)
    for name, code, shape, *offsets in zip(*header[1:], strict=True):
        entry = entries[name]
        assert (entry["dtype"], entry["shape"]) == (code, [*map(float, shape)])
        assert entry["data_offsets"] == [*map(float, offsets)]
    size = min(max(header.stops, default=0), 1 << 12)
    read_two_ways(len(text).to_bytes(8, "little") + text + noise(size).tobytes(), data[1], None)


def header_seeds():
    tensors = {"a": noise((2, 3), "f4"), "é\n😀": noise((), "u1"), "c": noise((0, 4), "f2")}
    content = checkpoints.packed(tensors, {"key": "value"})
    texts = [content[8 : 8 + int.from_bytes(content[:8], "little")]]
    entry = b'{"w":{"dtype":"%s","shape":[2,2],"x":[{"y":-1.5e3},null,true],"data_offsets":[0,%d]}}'
    texts += [entry % kind for kind in [(b"BF16", 8), (b"F8_E4M3", 4), (b"F4", 2), (b"BOOL", 4)]]
    return [bytes([0, how]) + text for text in texts for how in (0, 4, 7, 8)]


SHARDS = {"x": {"a": noise(3, "f4"), "b": noise(3)}, "y": {"c": noise((3, 2), "i4")}}
SHARD_FILES = {name: checkpoints.packed(tensors) for name, tensors in SHARDS.items()}


def indexes(data):
    """A checkpoint's index gives an error, or each tensor that it lists from the right file."""
    with folder_with(SHARD_FILES | {"a.index.json": data[2:]}) as folder:
        got, _ = load(folder / "a.index.json", format="safetensors")
        report = fl.verify(folder / "a.index.json", format="safetensors")
    if got is not None and data[2:].lstrip().startswith(b"{"):
        homes = json.loads(data[2:], parse_constant=_refuse, parse_int=float)["weight_map"]
        checkpoints.assert_equal(got, {k: SHARDS[Path(home).name][k] for k, home in homes.items()})
        assert report.ok


def index_seeds():
    homes = [{"a": "x", "c": "y", "b": "./x"}, {"c": "x"}, {"a": "z/x"}, {"a": "x" * 300}, {}]
    for each in homes:
        yield b"\0\0" + json.dumps({"metadata": {"size": [1.5, None]}, "weight_map": each}).encode()


# Megatron and fairseq. The first byte is the size of the .bin, and the rest is the .idx.


def megatron(data):
    """If the sequences load, they make up the .bin, and read the same in any order."""
    size, how = data[:2].ljust(2, b"\0")
    tokens, rows = bytes(range(size)), slice(None, None, [-1, 2, 1, -3][how >> 1 & 3])
    with folder_with({"a.bin": tokens, "a.idx": data[2:]}) as folder:
        path = folder / ("a.bin" if how & 1 else "a.idx")
        whole, _ = load(path, format="megatron")
        some = indexed(path, rows, format="megatron")
        assert fl.verify(path, format="megatron").ok == (whole is not None)
        # Packing finds documents by their offsets alone, before it has checked any entry.
        with suppress(fl.FormatError), fl.open(path, format="megatron") as ds:
            if len(ds) and ds.schema[0].kind in "iu":
                packed = (ds.shuffled() if how & 8 else ds).pack(3)[:]["tokens"]
                assert packed.nbytes <= size
    if whole is not None:
        assert whole.values.tobytes() == tokens
        assert contents(some) == contents(whole[rows])


def megatron_seeds():
    for code, width in [(8, 2), (4, 4), (6, 4), (1, 1)]:
        for how in (0, 3, 12):
            for fairseq in (False, True):
                index = corpora.megatron_index([3, 0, 1, 6, 0], width, code, fairseq)
                yield bytes([10 * width, how]) + index


# JSON Lines and arrays


def json_files(data):
    """Whatever loads is what Python's json makes of it, and is the same through an index."""
    how, content = data[:1].ljust(1, b"\0")[0], data[2:]
    options = {"format": "jsonl", "fill": 0, "compression": None}
    whole, _ = load(content, **options)
    if how & 1:
        fl.verify(content, format="jsonl")
        rest, skipped = load(content, on_error="skip", **options)
        assert whole is None or (not skipped and contents(rest) == contents(whole))
    if whole is None:
        return
    backwards, _ = load(content, rows=slice(None, None, -1), **options)
    assert contents(backwards) == contents(handmade.take(whole, slice(None, None, -1)))
    text = re.sub(r"\\u[dD][89a-fA-F]", r"\\u00", content.decode(errors="surrogateescape"))
    if text.encode(errors="surrogateescape") != content or "\ufeff" in text:
        return  # json keeps lone surrogates, and refuses byte order marks.
    if text.lstrip().startswith("["):
        records = json.loads(re.sub(r",\s*\]\s*\Z", "]", text))
    else:
        records = [json.loads(line) for line in text.split("\n") if line.strip()]
    for name, values in columns_of(records).items():
        assert same(whole[name].tolist(), values)


def json_seeds():
    rng = random.Random(0)
    for how in range(24):
        kind = random_object(rng)
        records = [random_value(rng, kind, how % 3 / 10) or {} for _ in range(3)]
        yield bytes([how, 0]) + random_text(rng, records)
    yield b'\0\0{"a": 1e400, "a": 0.1234567890123456789012, "b": [[NaN, -Infinity], []]}'


# Arrow files and streams.


def arrow(data):
    """If a table loads, it reads the same in any order."""
    rows = slice(None, None, [-1, 2, 1, -3][data[0] & 3 if data else 0])
    with folder_with({"a.arrow": data[2:]}) as folder:
        whole, _ = load(folder / "a.arrow", format="arrow", fill=0)
        if whole:
            some = indexed(folder / "a.arrow", rows, format="arrow", fill=0)
            assert contents(some) == contents({name: each[rows] for name, each in whole.items()})


def arrow_seeds():
    import arrow_tables

    for seed in range(8):
        table = arrow_tables.random_table(np.random.default_rng(seed), 5, 0.2)
        kind, codec = ["stream", "file"][seed % 2], "lz4" if seed > 5 else None
        yield bytes([seed, 0]) + arrow_tables.ipc(table, kind, 3, compression=codec)


# Whole Parquet files. The footer's size and the last four bytes are added here, so that a mutation
# may change the footer's length.


def parquet(data):
    """Columns that are decoded in order agree with those read in place or through the cache."""
    how, (pages, _, footer) = data[:1].ljust(1, b"\0")[0], data[2:].partition(FOOTER_MARK)
    content = pages + footer + struct.pack("<I", len(footer)) + b"PAR1"
    options = {"format": "parquet", "fill": 0}
    with folder_with({"a.parquet": content}) as folder, suppress(fl.FormatError):
        path = folder / "a.parquet"
        whole, _ = load(path, **options)
        if how & 1:
            fl.verify(path, format="parquet")
            rest, skipped = load(path, on_error="skip", **options)
            assert whole is None or (not skipped and contents(rest) == contents(whole))
        # In place, a page is checked by our kernels alone, so this is tried whatever pyarrow said.
        with fl.open(path, cache_dir=folder / "cache", **options) as ds:
            if not 0 < len(ds) < 1000:
                return
            rows = next(iter(fl.open(np.arange(len(ds))).batches(len(ds), shuffle=True)))
            shuffled = next(iter(ds.batches(len(ds), shuffle=True, prefetch=0)))
        if whole:
            assert contents(shuffled) == contents({k: each[rows] for k, each in whole.items()})


FOOTER_MARK = b"\xfe\xfe\xfd\xfd"


def parquet_seeds():
    import pyarrow as pa
    import pyarrow.parquet as pq

    long = [noise(size).tobytes() + bytes(200) for size in (1100, 1200, 1300)]
    nested = [{"ids": [1, 2], "name": "é"}, None, {"ids": [], "name": None}]
    for how, columns in enumerate([{"long": long}, {"nested": nested, "x": [0.5, None, 2]}] * 4):
        sink = pa.BufferOutputStream()
        pq.write_table(
            pa.table(columns),
            sink,
            row_group_size=2,
            compression="snappy" if how & 2 else "none",
            use_dictionary=bool(how & 4),
            data_page_version="2.0" if how % 3 else "1.0",
            write_statistics=["x"],
            store_schema=False,
        )
        content = sink.getvalue().to_pybytes()
        start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
        yield bytes([how >> 1, 0]) + content[:start] + FOOTER_MARK + content[start:-8]


# EXIF, which is put into a sound image here so that every mutation reaches its parser.


def exif(data):
    """Whatever the tags say, the result is the stored picture in one of its eight orientations."""
    from encoded import TO_STORED, batch_of, encode

    kind = ["JPEG", "PNG", "WEBP"][data[0] % 3 if data else 0]
    image = [encode(noise((9, 14, 3)), kind, exif=b"Exif\0\0" + data[2:60_000])]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Pillow's own.
        stored = batch_of(image, fl.Image(upright=False, channels_last=True))[0]
        upright = batch_of(image, fl.Image(channels_last=True))[0]
    assert any(np.array_equal(turn(upright), stored) for turn in TO_STORED.values())


def exif_seeds():
    for which in range(3):
        for mark, order in [(b"II", "<"), (b"MM", ">")]:
            width = struct.pack(f"{order}HHII", 0x100, 4, 1, 14)
            orientation = struct.pack(f"{order}HHIHxx", 0x112, 3, 1, 5 + which)
            head = mark + struct.pack(f"{order}HIH", 42, 8, 2)
            yield bytes([which, 0]) + head + width + orientation + bytes(4)


TARGETS = {
    "parquet": (parquet, parquet_seeds),
    "exif": (exif, exif_seeds),
    "arrow": (arrow, arrow_seeds),
    "json": (json_files, json_seeds),
    "varints": (varints, varint_seeds),
    "replays": (replays, replay_seeds),
    "headers": (headers, header_seeds),
    "indexes": (indexes, index_seeds),
    "megatron": (megatron, megatron_seeds),
    "resizes": (resizes, resize_seeds),
    "pages": (parquet_pages.pages, parquet_pages.page_seeds),
    "tars": (tars, tar_seeds),
    "recordio": (recordio, recordio_seeds),
    "files": (files, file_seeds),
    "examples": (examples, example_seeds),
    "layouts": (layouts, layout_seeds),
    "pickles": (pickles, pickle_seeds),
    "images": (images, image_seeds),
}

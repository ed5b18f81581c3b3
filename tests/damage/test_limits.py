"""Input past a limit of docs/errors.md is refused quickly, by a process that has 1 GiB."""

import bz2
import gzip
import io
import json
import lzma
import os
import struct
import subprocess
import sys
import zipfile
import zlib
from functools import cache, partial, reduce

import corpora
import numpy as np
import pytest
from handmade import npy_with_header, write
from image_shards import MAGIC, image_record, signed
from tfrecords import entry, example, field, frame, header, ints, strings, tag, tfrecord

pytestmark = [
    pytest.mark.slow,
    pytest.mark.memory,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS"),
]

# Processor time, since a busy machine stretches the time on the clock.
PROGRAM = """
import json, os, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 28, 1 << 28))
import numpy as np
import fastload as fl

# The system's time is left out: a virtual machine can take seconds to supply a gigabyte of pages.
path, start = sys.argv[1], os.times().user
try:
    eval(sys.argv[2])
except fl.FormatError as error:
    print(json.dumps([type(error).__name__, str(error), os.times().user - start]))
else:
    sys.exit("it wasn't refused")
"""
MIB = 1 << 20
CAP = "max_bytes=10_000_000"


def npy(shape, descr="'|u1'", fortran=False):
    text = f"{{'descr': {descr}, 'fortran_order': {fortran}, 'shape': {shape}}}"
    return npy_with_header(text, version=2)


def bomb(head, unit=bytes(MIB), pack=gzip.compress):
    """`head` and then 8,192 times `unit`, as that many members of one compressed stream."""
    return pack(head) + pack(unit) * 8192


@cache
def npz_bomb():
    """A member of nearly 4 GiB. Deflate blocks that follow a full flush can be repeated."""
    head, state = npy((4000 * MIB,)), zlib.compressobj(wbits=-15)
    first, rest = (state.compress(x) + state.flush(zlib.Z_FULL_FLUSH) for x in (head, bytes(MIB)))
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("x.npy", first + rest * 4000 + state.flush())
        member = archive.filelist[0]
        member.compress_type, member.file_size = zipfile.ZIP_DEFLATED, len(head) + 4000 * MIB
    return file.getvalue()


def xz_with_largest_dictionary():
    content = bytearray(lzma.compress(npy((0,))))
    content[16] = 40  # the block header's dictionary size: 4 GiB
    content[20:24] = struct.pack("<I", zlib.crc32(content[12:20]))
    return bytes(content)


def keys(numbers):
    return field(1, b"".join(entry(f"{k:x}", ints(1)) for k in numbers))


def records(payload):
    return frame(payload) * (MIB // (len(payload) + 16))


def sized(fields):
    return f"fl.load(path, format=fl.Layout({fields}))"


LOAD, CAPPED = "fl.load(path)", f"fl.load(path, {CAP})"
ROWS = f"fl.load(path, rows=slice(None, None, -1), {CAP})"
POINTS = sized([("n", "<u8"), ("v", "<f8", ("n",))])

# Each is the file's name, what makes its bytes, the call, and words of the error.
CLAIMS = {
    "npy-shape": ("a.npy", lambda: npy((1 << 40, 1 << 40)), LOAD, "truncated"),
    "npy-shape-gzip": ("a.npy.gz", lambda: gzip.compress(npy((1 << 31,))), LOAD, ""),
    "npy-row-gzip": ("a.npy.gz", lambda: gzip.compress(npy((1, 1 << 31))), LOAD, ""),
    "npy-item": ("a.npy", lambda: npy((1,), "'|V2000000000'"), LOAD, "truncated"),
    "idx": ("a.idx", lambda: b"\0\0\x0e\3" + b"\xff" * 12, LOAD, "truncated"),
    "rsv": ("a.rsv", lambda: b"\xff\xff\xff\x7f" * 2, LOAD, "truncated"),
    "rsv-gzip": ("a.rsv.gz", lambda: gzip.compress(b"\xff\xff\xff\x7f" * 2), LOAD, ""),
    "fvecs": ("a.fvecs", lambda: b"\xff\xff\xff\x7f" + bytes(8), LOAD, "truncated"),
    "fvecs-gzip": ("a.fvecs.gz", lambda: gzip.compress(b"\xff\xff\xff\x7f"), LOAD, ""),
    "fbin": ("a.fbin", lambda: b"\xff" * 8, LOAD, "truncated"),
    "groundtruth": ("a", lambda: b"\xff" * 8, "fl.load(path, format='groundtruth')", "truncated"),
    "pickle-string": ("data_batch_1", lambda: b"\x80\4}\x8e" + b"\x7f" * 8, LOAD, "truncated"),
    "tfrecord": ("a.tfrecord", lambda: header((1 << 31) - 100), LOAD, "truncated"),
    "tfrecord-gzip": ("a.tfrecord", lambda: gzip.compress(header((1 << 31) - 100)), LOAD, ""),
    "layout": ("a", lambda: struct.pack("<Q", 1 << 27), POINTS, "truncated"),
    "layout-overflow": ("a", lambda: struct.pack("<Q", 1 << 61), POINTS, "limit"),
    "tf_string-count": ("a", bytes, "fl.tf_string.decode(b'', 1 << 60)", "too short"),
}
LIMITS = {
    "npy-header": ("a.npy", lambda: b"\x93NUMPY\2\0\xff\xff\xff\xff", LOAD, "header"),
    "npy-nesting": ("a.npy", lambda: npy((1,), "[" * 1_000_000), LOAD, "nested"),
    "npy-axes": ("a.npy", lambda: npy((1,) * 300_000), LOAD, "axes"),
    "tfrecord-length": ("a.tfrecord", lambda: header(1 << 62), LOAD, "limit"),
    "keys-in-a-record": ("a.tfrecord", lambda: frame(keys(range(70_000))), LOAD, "features"),
    "keys-across-records": (
        "a.tfrecord",
        lambda: tfrecord(keys(range(k, k + 100)) for k in range(0, 70_000, 100)),
        LOAD,
        "features",
    ),
    "keys-times-records": (
        "a.tfrecord",
        lambda: frame(keys(range(20_000))) + frame(b"") * 2_000_000,
        LOAD,
        "result",
    ),
    "keys-times-records-capped": (
        "a.tfrecord",
        lambda: frame(keys(range(5_000))) + frame(b"") * 100_000,
        CAPPED,
        "max_bytes",
    ),
    "defaults-times-records": (
        "a.tfrecord",
        lambda: frame(b"") * 100_000,
        "fl.load(path, format=fl.Example({'x': fl.Feature('float32', (100_000,), default=0)}))",
        "result",
    ),
    "empty-rows": (
        "a",
        lambda: struct.pack("<II", (1 << 31) - 1, 0),
        sized([("n", "<u4"), ("m", "<u4"), ("v", "u1", ("n", "m"))]),
        "empty rows",
    ),
    "xz-dictionary": ("a.npy.xz", xz_with_largest_dictionary, LOAD, "memory"),
    "tf_string-repeats": (
        "a",
        bytes,
        "fl.tf_string.decode(bytes(1 << 15) + b'\\x80\\x80\\x40' + bytes(1 << 20), 1 << 12)",
        "result",
    ),
    "pickle-values": ("data_batch_1", lambda: b"\x80\2}" + b"]" * (32 * MIB), LOAD, "opcodes"),
    "pickle-copies": (
        "data_batch_1",
        lambda: b"\x80\2}" + b"(" * 20_000 + b"N" * 100_000 + b"(" * (64 * MIB),
        LOAD,
        "opcodes",
    ),
}
NPY_BOMB = ("a.npy.gz", lambda: bomb(npy((8192, MIB))))
VECS_BOMB = ("a.bvecs.gz", lambda: bomb(b"", (struct.pack("<i", 1020) + bytes(1020)) * 1024))
EXAMPLE_BOMB = ("a.tfrecord", lambda: bomb(b"", records(example(x=strings(bytes(1000))))))
BOMBS = {
    "npy": (*NPY_BOMB, CAPPED),
    "npy-uncapped": (*NPY_BOMB, LOAD),
    "npy-rows": (*NPY_BOMB, ROWS),
    "npy-skip": (*NPY_BOMB, f"fl.load(path, on_error='skip', {CAP})"),
    "npy-one-row": ("a.npy.gz", lambda: bomb(npy((1, 8192 * MIB))), CAPPED),
    "npy-fortran": ("a.npy.gz", lambda: bomb(npy((8192, MIB), fortran=True)), CAPPED),
    "npy-xz": ("a.npy.xz", lambda: bomb(npy((8192, MIB)), pack=lzma.compress), CAPPED),
    "layout-bz2": (
        "a.bz2",
        lambda: bomb(b"", pack=bz2.compress),
        f"fl.load(path, format=fl.Layout('u1'), {CAP})",
    ),
    "vecs": (*VECS_BOMB, CAPPED),
    "vecs-rows": (*VECS_BOMB, ROWS),
    "vecs-skip": (*VECS_BOMB, f"fl.load(path, on_error='skip', {CAP})"),
    "vecs-one-row": ("a.fvecs.gz", lambda: bomb(b"\xff\xff\xff\x7f"), CAPPED),
    "rsv-one-row": ("a.rsv.gz", lambda: bomb(b"\2\0\0\0\xff\xff\xff\x7f"), CAPPED),
    "tfrecord": (*EXAMPLE_BOMB, CAPPED),
    "tfrecord-raw": (*EXAMPLE_BOMB, f"fl.load(path, format='tfrecord-raw', {CAP})"),
    "tfrecord-rows": (*EXAMPLE_BOMB, ROWS),
    "tfrecord-skip": (*EXAMPLE_BOMB, f"fl.load(path, on_error='skip', {CAP})"),
    "tfrecord-surveyed": (
        "a.tfrecord",
        lambda: bomb(frame(example(x=strings())) * 256, records(example(y=strings(bytes(1000))))),
        CAPPED,
    ),
    "tfrecord-one-record": ("a.tfrecord", lambda: bomb(header((1 << 31) - 100)), CAPPED),
    "npz": ("a.npz", npz_bomb, CAPPED),
    "npz-rows": ("a.npz", npz_bomb, ROWS),
    "npz-gzip": ("a.npz.gz", lambda: bomb(b"PK\3\4"), CAPPED),
    "pickle": ("data_batch_1.gz", lambda: bomb(b"\x80\2}"), CAPPED),
    "groundtruth": ("a.ibin.gz", lambda: bomb(struct.pack("<II", MIB, 1024)), CAPPED),
}
NESTED = {
    "protobuf-groups": ("a.tfrecord", lambda: frame(example(x=ints(1))) + frame(tag(5, 3) * MIB)),
    "pickle-lists": ("data_batch_1", lambda: b"\x80\2}U\4dataN" + b"\x85" * 500_000 + b"s."),
    "pickle-dicts": ("data_batch_1", lambda: b"\x80\2" + b"}U\0" * 200_000 + b"}" + b"s" * 200_000),
}


def member(name, size=0, kind=b"0"):
    """A tar header, without the body that it claims."""
    block = bytearray(512)
    block[: len(name)], block[124:136], block[156:157] = name, b"\x80" + size.to_bytes(11), kind
    return signed(bytes(block))


def part(flag, length):
    return MAGIC + struct.pack("<I", flag << 29 | length)


def tensors(text):
    return struct.pack("<Q", len(text)) + text


def megatron(count):
    return b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, 1)


def jpeg(side=8, more_scans=0):
    from pictures import encode

    content = bytearray(encode(np.zeros((8, 8), "u1"), progressive=True))
    struct.pack_into(">HH", content, content.index(b"\xff\xc2") + 5, side, side)
    return content[:-2] + content[content.rindex(b"\xff\xda") : -2] * more_scans + content[-2:]


END, LLMC = bytes(1024), corpora.llmc(np.zeros(0, "u2"), (1 << 32) - 1)
INDEX = "a.safetensors.index.json"
DECODE = (
    "fl.open(fl.Strings(b := open(path, 'rb').read(), np.array([0, len(b)])),"
    " convert=fl.Image(8, resize=8))[:]"
)
CONTAINER_CLAIMS = {
    "tar": ("a.tar", lambda: member(b"a.x", 1 << 50) + END, LOAD, "truncated"),
    "tar-gzip": ("a.tar.gz", lambda: gzip.compress(member(b"a.x", 1 << 29)), LOAD, "truncated"),
    "tar-long-name": ("a.tar", lambda: member(b"l", 16 * MIB + 1, b"L") + END, LOAD, "16 MiB"),
    "tar-long-names": ("a.tar", lambda: member(b"l", 0, b"L") * 9 + END, LOAD, "8 headers"),
    "recordio": ("a.rec", lambda: part(0, (1 << 29) - 1) + bytes(40), LOAD, "truncated"),
    "llmc": ("a.bin", lambda: LLMC, LOAD, "truncated"),
    "megatron": ("a.idx", lambda: megatron(1 << 60), LOAD, "truncated"),
    "megatron-gzip": ("a.idx", lambda: bomb(megatron(1 << 29)), CAPPED, "compressed"),
}
CONTAINER_LIMITS = {
    "safetensors-header": ("a.safetensors", lambda: struct.pack("<Q", 10**8 + 1), LOAD, "limit"),
    "safetensors-nesting": (
        "a.safetensors",
        lambda: tensors(b'{"a":{"x":' + b"[" * MIB),
        LOAD,
        "nested",
    ),
    "safetensors-axes": (
        "a.safetensors",
        lambda: tensors(b'{"a":{"dtype":"U8","data_offsets":[0,1],"shape":[%s1]}}' % (b"1," * MIB)),
        LOAD,
        "axes",
    ),
    "safetensors-gzip": ("a.safetensors.gz", lambda: bomb(tensors(b"{}")), CAPPED, "max_bytes"),
    "index-nesting": (INDEX, lambda: b'{"weight_map":' + b"[" * MIB, LOAD, "nested"),
    "tar-extensions": (
        "a.tar",
        lambda: b"".join(member(b"a.%x" % k) for k in range(65_537)) + END,
        LOAD,
        "extensions",
    ),
    "tar-member": ("a.tar.gz", lambda: bomb(member(b"a.x", 1 << 33)), CAPPED, "max_bytes"),
    "tar-folders": (
        "a.tar.gz",
        lambda: bomb(b"", member(b"d", 0, b"5") * 2048),
        CAPPED,
        "max_bytes",
    ),
    "tar-zeros": ("a.tar.gz", lambda: bomb(member(b"a.x")), LOAD, "zeros"),
    "recordio-parts": (
        "a.rec.gz",
        lambda: bomb(part(1, 24) + bytes(24), part(2, 0) * (MIB // 8)),
        CAPPED,
        "max_bytes",
    ),
    "recordio-records": (
        "a.rec.gz",
        lambda: bomb(b"", image_record(bytes(992), 0, 0) * 1024),
        f"fl.load(path, fields='image', {CAP})",
        "max_bytes",
    ),
    "llmc-gzip": ("a.bin.gz", lambda: bomb(LLMC), CAPPED, "max_bytes"),
    "image-pixels": ("a", lambda: jpeg(16_385), DECODE, "pixels"),
    "image-scans": ("a", lambda: jpeg(2000, 5000), DECODE, "scans"),
}


def table(write_table, column):
    pa = pytest.importorskip("pyarrow")
    sink = pa.BufferOutputStream()
    write_table(pa.table({"a": column(pa)}), sink)
    return sink.getvalue().to_pybytes()


def parquet(column, **options):
    return table(partial(pytest.importorskip("pyarrow.parquet").write_table, **options), column)


def arrow(column):
    return table(pytest.importorskip("pyarrow.feather").write_feather, column)


def deep_lists(pa):
    return pa.array([[]], reduce(lambda inner, _: pa.list_(inner), range(40), pa.int8()))


def one_string_repeated(pa, count=100_000):
    return pa.DictionaryArray.from_arrays(np.zeros(count, "i1"), ["x" * MIB])


def long_list(pa):
    """One record of 2 GB, which can't be decoded a piece at a time."""
    return pa.ListArray.from_arrays([0, 2000], one_string_repeated(pa, 2000))


PLAIN = {"store_schema": False, "write_statistics": False, "dictionary_pagesize_limit": 8 * MIB}
TABLE_CLAIMS = {
    "arrow-nesting": ("a.arrow", lambda: arrow(deep_lists), LOAD, "32 deep"),
    "parquet-nesting": ("a.parquet", lambda: parquet(deep_lists), LOAD, "32 deep"),
    "parquet-footer": ("a.parquet", lambda: b"PAR1\xff\xff\xff\x7fPAR1", LOAD, "claims"),
}
TABLE_LIMITS = {
    "json-nesting": ("a.jsonl", lambda: b'{"a":' + b"[" * MIB, LOAD, "nested"),
    "json-record": ("a.jsonl.gz", lambda: bomb(b'{"a":1}\n{"a":"', b"x" * MIB), LOAD, "longer"),
    "json-records": ("a.jsonl.gz", lambda: bomb(b"", b'{"a":1}\n' * 131_072), CAPPED, "max_bytes"),
    "arrow-dictionary": ("a.arrow", lambda: arrow(one_string_repeated), CAPPED, "max_bytes"),
    "parquet-dictionary": (
        "a.parquet",
        lambda: parquet(one_string_repeated, **PLAIN),
        CAPPED,
        "max_bytes",
    ),
    "parquet-memory-is-no-damage": (
        "a.parquet",
        lambda: parquet(long_list, **PLAIN),
        "fl.load(path, on_error='skip')",
        "memory",
    ),
}
CONTAINER_CLAIMS |= TABLE_CLAIMS
CONTAINER_LIMITS |= TABLE_LIMITS


@pytest.fixture
def refusal(tmp_path):
    def run(name, make, call):
        path = write(tmp_path / name, make())
        # Each BLAS thread would take address space for a stack and buffers.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(tmp_path)}
        command = [sys.executable, "-c", PROGRAM, path, call]
        done = subprocess.run(command, capture_output=True, text=True, env=env)
        path.unlink()
        assert done.returncode == 0, done.stderr
        kind, message, seconds = json.loads(done.stdout)
        assert seconds < 2
        return kind, message.replace(str(path), "")

    return run


@pytest.mark.parametrize("key", CLAIMS)
def test_claim_that_the_file_cannot_back_is_refused(refusal, key):
    *case, words = CLAIMS[key]
    assert words in refusal(*case)[1]


@pytest.mark.parametrize("key", LIMITS)
def test_limit_is_named(refusal, key):
    *case, words = LIMITS[key]
    kind, message = refusal(*case)
    assert kind == "LimitError" and words in message, message


@pytest.mark.parametrize("key", BOMBS)
def test_stream_that_inflates_past_max_bytes_is_refused(refusal, key):
    kind, message = refusal(*BOMBS[key])
    assert kind == "LimitError", message


@pytest.mark.parametrize("key", NESTED)
def test_deep_nesting_does_not_overflow_the_stack(refusal, key):
    assert refusal(*NESTED[key], LOAD)[0] == "FormatError"


@pytest.mark.parametrize("key", CONTAINER_CLAIMS | CONTAINER_LIMITS)
def test_container_past_its_size_or_a_limit_is_refused(refusal, key):
    *case, words = (CONTAINER_CLAIMS | CONTAINER_LIMITS)[key]
    kind, message = refusal(*case)
    assert kind == ("LimitError" if key in CONTAINER_LIMITS else "FormatError"), message
    assert words in message

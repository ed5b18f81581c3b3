"""TFRecord framing: checksums, compression, sources and damage."""

import bz2
import gzip
import io
import lzma
import random
import subprocess
import sys
import zlib

import pytest
from tfrecords import (
    as_lists,
    crc32c,
    flipped,
    header,
    numbered,
    numbered_columns,
    starts,
    tfrecord,
    write,
    write_shards,
)

import fastload as fl

RECORDS = numbered(range(10))
STARTS = starts(RECORDS)
FILE = tfrecord(RECORDS)


def test_the_checksum_these_tests_use_is_crc32c():
    assert crc32c(b"123456789") == 0xE3069283


def test_payloads_of_every_length_and_alignment_come_back_intact():
    rng = random.Random(0)
    payloads = [rng.randbytes(size) for size in [*range(300), 4095, 4096, 24_577, 300_001]]
    loaded = fl.load(tfrecord(payloads), format="tfrecord-raw")
    assert isinstance(loaded, fl.Strings)
    assert loaded.tolist() == payloads


def test_raw_format_leaves_examples_undecoded():
    assert fl.load(FILE, format="tfrecord-raw").tolist() == RECORDS


@pytest.mark.parametrize("payloads", [[], [b""], [b"", b"\0", b""]])
def test_empty_files_and_payloads_are_valid(tmp_path, payloads):
    assert fl.load(write(tmp_path / "a.tfrecord", payloads)).tolist() == payloads


@pytest.mark.parametrize("name", ["data", "data.gz", "data.tfrecord"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress, bz2.compress, lzma.compress])
def test_content_decides_format_and_compression(tmp_path, pack, name):
    (tmp_path / name).write_bytes(pack(FILE))
    assert as_lists(fl.load(tmp_path / name)) == numbered_columns(range(10))


def test_every_gzip_member_is_read():
    members = gzip.compress(FILE[:100]) + gzip.compress(FILE[100:])
    assert fl.load(members, fields="id").tolist() == list(range(10))


@pytest.mark.parametrize(("length", "magic"), [(35_615, b"\x1f\x8b"), (40_056, b"\x78\x9c")])
def test_plain_file_that_starts_like_a_compressed_one_loads(length, magic):
    data = tfrecord([b"\xff" * length])
    assert data.startswith(magic)
    assert fl.load(data).tolist() == [b"\xff" * length]


class Trickle(io.RawIOBase):
    """A stream that can't seek and gives three bytes at a time."""

    def __init__(self, data):
        self.rest = io.BytesIO(data)

    def readable(self):
        return True

    def readinto(self, buffer):
        return self.rest.readinto(memoryview(buffer).cast("B")[:3])


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO, Trickle])
def test_buffers_and_streams_load(wrap):
    assert as_lists(fl.load(wrap(FILE))) == numbered_columns(range(10))


@pytest.mark.parametrize("threads", [1, 2, 7])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_shards_join_in_natural_order_on_any_number_of_threads(tmp_path, pack, threads):
    sizes = [3, 0, 7, 1] * 6
    for path in write_shards(tmp_path, sizes):
        path.write_bytes(pack(path.read_bytes()))
    loaded = fl.load(str(tmp_path / "part-*.tfrecord"), threads=threads)
    assert as_lists(loaded) == numbered_columns(range(sum(sizes)))


@pytest.mark.parametrize("threads", [1, 3])
def test_one_large_file_loads_the_same_on_any_number_of_threads(tmp_path, threads):
    path = tmp_path / "large.tfrecord"
    path.write_bytes(tfrecord(numbered(range(1001))) * 200)
    assert as_lists(fl.load(path, threads=threads)) == numbered_columns([*range(1001)] * 200)


@pytest.mark.parametrize("threads", [1, 4])
def test_the_first_of_several_errors_is_the_one_raised(threads):
    offsets = [copy * len(FILE) + 20 for copy in (7000, 12_000, 19_999)]
    with pytest.raises(fl.FormatError) as caught:
        fl.load(flipped(FILE * 20_000, *offsets), threads=threads)
    assert (caught.value.record, caught.value.offset) == (70_000, 7000 * len(FILE))


@pytest.mark.parametrize("format", [None, "tfrecord-raw"])
@pytest.mark.parametrize(
    "within", [0, 6, 9, 20, -1], ids=["length", "high-length", "length-check", "payload", "check"]
)
def test_flipped_bit_is_reported_with_path_record_and_offset(tmp_path, within, format):
    paths = write_shards(tmp_path, [10, 10, 10])
    start, stop = starts(numbered(range(10, 20)))[4:6]
    paths[1].write_bytes(flipped(paths[1].read_bytes(), range(start, stop)[within]))
    with pytest.raises(fl.FormatError, match=r"part-1\.tfrecord.*check") as caught:
        fl.load(paths, format=format)
    error = caught.value
    assert (error.path, error.record, error.offset) == (str(paths[1]), 4, start)
    assert "skip" in str(error)


def test_checksum_covers_fields_that_were_not_asked_for():
    with pytest.raises(fl.FormatError, match="checksum"):
        fl.load(flipped(FILE, FILE.index(b"r5")), fields="id")


def test_a_cut_anywhere_in_a_record_is_an_error():
    for size in range(STARTS[6] + 1, STARTS[7]):
        with pytest.raises(fl.FormatError) as caught:
            fl.load(FILE[:size])
        assert (caught.value.record, caught.value.offset) == (6, STARTS[6])


@pytest.mark.parametrize(
    "data",
    [gzip.compress(FILE)[:-8], zlib.compress(FILE)[:-4], flipped(gzip.compress(FILE), -6)],
    ids=["no-gzip-trailer", "no-zlib-trailer", "wrong-gzip-checksum"],
)
def test_compressed_stream_is_checked_to_its_end(data):
    with pytest.raises(fl.FormatError):
        fl.load(data)


@pytest.mark.parametrize("length", [2**31 + 1, 2**62, 2**64 - 1])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("read", [fl.load, fl.open])
def test_absurd_length_with_a_valid_check_is_an_error(tmp_path, read, pack, length):
    path = tmp_path / "a.tfrecord"
    path.write_bytes(pack(FILE + header(length) + b"tail"))
    with pytest.raises(fl.FormatError, match=f"{length:,}") as caught:
        read(path)
    assert (caught.value.record, caught.value.offset) == (10, len(FILE))


@pytest.mark.parametrize("format", [None, "tfrecord-raw"])
def test_result_over_max_bytes_is_a_limit_error(format):
    with pytest.raises(fl.LimitError, match=r"open|rows"):
        fl.load(FILE * 100, format=format, max_bytes=1000)


def test_reading_imports_neither_tensorflow_nor_protobuf(tmp_path):
    code = "import sys, fastload; fastload.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", code, write(tmp_path / "a.tfrecord", RECORDS)]
    modules = set(subprocess.check_output(command, text=True).split())
    assert not modules & {"tensorflow", "google.protobuf", "torch", "dask"}

"""zstd, against the independent `zstandard` package, and the edges of gzip and ZIP."""

import gzip
import struct
import sys
import zipfile
import zlib

import numpy as np
import pytest
from handmade import FORMATS, Trickle, assert_same, noise, npy, sample

import fastload as fl
from fastload._cli import main
from fastload._storage import compression

ARRAY = noise((50, 3), "i4")
SKIPPABLE = struct.pack("<II", 0x184D2A5E, 3) + b"abc"


@pytest.fixture
def zstandard():
    pytest.importorskip("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
    return pytest.importorskip("zstandard")


@pytest.mark.parametrize("format", FORMATS)
def test_zstd_is_found_by_content(zstandard, format):
    file = sample(format)
    packed = zstandard.compress(file.content)
    assert_same(fl.load(packed, format=format), file.data)
    assert_same(fl.load(Trickle(packed), format=format, compression="zstd"), file.data)


@pytest.mark.parametrize(
    "first", [b"", SKIPPABLE, struct.pack("<II", 0x184D2A50, 9000) + bytes(9000)], ids=len
)
def test_zstd_frames_follow_each_other(zstandard, first):
    head, tail = (zstandard.compress(part) for part in (npy(ARRAY)[:200], npy(ARRAY)[200:]))
    assert_same(fl.open(first + head + SKIPPABLE + tail + SKIPPABLE)[:], ARRAY)


def test_zstd_with_a_long_window_loads(zstandard):
    options = zstandard.ZstdCompressionParameters(window_log=30)
    state = zstandard.ZstdCompressor(compression_params=options).compressobj()
    assert_same(fl.load(state.compress(npy(ARRAY)) + state.flush()), ARRAY)


def test_zstd_that_is_cut_or_flipped_gives_no_wrong_data(zstandard, tmp_path):
    fl.save(tmp_path / "a.npy.zst", ARRAY[:5])
    packed = (tmp_path / "a.npy.zst").read_bytes()
    for at in range(4, len(packed)):
        with pytest.raises(fl.FormatError, match="truncated"):
            fl.load(packed[:at])
        try:
            got = fl.load(packed[:at] + bytes([packed[at] ^ 16]) + packed[at + 1 :])
        except fl.FormatError:
            continue
        assert_same(got, ARRAY[:5])


@pytest.mark.parametrize("name", ["a.npy", "a.fvecs", "a.npz", "a.tfrecord"])
def test_zst_suffix_writes_zstd(zstandard, tmp_path, name):
    data = ARRAY.astype("f4") if name in ("a.npy", "a.fvecs") else {"x": ARRAY[:, 0].astype("i8")}
    fl.save(tmp_path / f"{name}.zst", data)
    with zstandard.open(tmp_path / f"{name}.zst") as file:
        (tmp_path / name).write_bytes(file.read())
    assert_same(fl.load(tmp_path / name, compression=None), data)


@pytest.mark.parametrize("suffix", [".lz4", ".snappy", ".br", ".zip", ".Z"])
@pytest.mark.parametrize(("name", "format"), [("a.npy", None), ("a", "npy"), ("a.tfrecord", None)])
def test_suffix_that_cannot_be_written_is_refused(tmp_path, suffix, name, format):
    with pytest.raises(ValueError, match="promises a compression"):
        fl.save(tmp_path / (name + suffix), {"x": [1]}, format=format)
    assert list(tmp_path.iterdir()) == []


def test_missing_zstd_is_named(tmp_path, monkeypatch, capsys):
    for module in ("compression.zstd", "backports.zstd"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r"pip install backports\.zstd"):
        fl.save(tmp_path / "a.npy.zst", ARRAY)
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "b").write_bytes(compression.ZSTD_MAGIC + bytes(20))
    assert main(["info", str(tmp_path / "b")]) != 0
    assert "pip install backports.zstd" in capsys.readouterr().err


def member(data, flags):
    """A gzip member with the optional parts of the header that `flags` asks for."""
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    for flag, part in ((4, b"\6\0BC\2\0\0\0"), (8, b"name.npy\0"), (16, b"comment\0")):
        header += part if flags & flag else b""
    header += struct.pack("<H", zlib.crc32(header) & 0xFFFF) if flags & 2 else b""
    return header + gzip.compress(data)[10:]


@pytest.mark.parametrize("flags", [0, 2, 4, 8, 16, 30])
def test_gzip_member_may_straddle_a_read_at_any_byte(flags):
    pytest.importorskip("isal")
    first, second = gzip.compress(b"abc"), member(b"def", flags)
    for inside in range(len(second) + 1):
        content = first.ljust(compression.INPUT_SIZE - inside, b"\0") + second
        assert gzip.decompress(content[:30] + second) == b"abcdef"
        assert fl.load(content, format=fl.Layout("u1")).tobytes() == b"abcdef"


def test_gzip_headers_may_arrive_a_byte_at_a_time(monkeypatch):
    monkeypatch.setattr(compression, "INPUT_SIZE", 1)
    assert_same(fl.load(member(npy(ARRAY)[:99], 30) + member(npy(ARRAY)[99:], 8)), ARRAY)


def test_npz_whose_directory_offset_spells_the_end_signature(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", npy(ARRAY))
        archive.start_dir = 101_010_256
    with (tmp_path / "a.npz").open("rb") as file:
        file.seek(-22, 2)
        assert file.read().count(b"PK\5\6") == 2
    with np.load(tmp_path / "a.npz") as theirs:
        assert_same(fl.load(tmp_path / "a.npz"), dict(theirs))

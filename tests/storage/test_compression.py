import gzip
import subprocess
import sys

import numpy as np
import pytest
from handmade import FORMATS, PACK, Trickle, assert_same, flip, idx, noise, npy, sample, write

import fastload as fl

ARRAY = noise((300, 40), "i2")
CONTENT = npy(ARRAY)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_is_detected_inside_gzip(tmp_path, format):
    file = sample(format)
    path = write(tmp_path / f"{file.name}.gz", gzip.compress(file.content))
    assert_same(fl.load(path), file.data)


@pytest.mark.parametrize("codec", PACK)
@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("wrap", [bytes, lambda content: Trickle(content, 3)])
def test_every_codec_is_detected_or_forced(codec, forced, wrap):
    got = fl.load(wrap(PACK[codec](CONTENT)), compression=codec if forced else "auto")
    assert_same(got, ARRAY)


def test_content_decides_and_not_the_suffix(tmp_path):
    assert_same(fl.load(write(tmp_path / "plain.npy.gz", CONTENT)), ARRAY)
    assert_same(fl.load(write(tmp_path / "packed.npy", gzip.compress(CONTENT))), ARRAY)


def test_none_reads_the_bytes_as_they_are():
    packed = gzip.compress(CONTENT)
    assert fl.load(packed, format=fl.Layout("u1"), compression=None).tobytes() == packed


@pytest.mark.parametrize("codec", PACK)
def test_forced_codec_on_a_plain_file_is_an_error(codec):
    with pytest.raises(fl.FormatError):
        fl.load(CONTENT, compression=codec)


@pytest.mark.parametrize("d", [0x8B1F, 0x9C78], ids=["gzip", "zlib"])
def test_plain_file_that_starts_like_a_compressed_one_loads(tmp_path, d):
    row = noise((1, d))
    assert_same(fl.load(write(tmp_path / "a.bvecs", d.to_bytes(4, "little") + row.tobytes())), row)


@pytest.mark.parametrize("codec", ["gzip", "xz", "bz2"])
def test_later_members_are_read_too(codec):
    parts = [CONTENT[:3], CONTENT[3:5001], b"", CONTENT[5001:]]
    assert_same(fl.load(b"".join(map(PACK[codec], parts))), ARRAY)


@pytest.mark.parametrize("codec", PACK)
@pytest.mark.parametrize("rows", [None, slice(1)], ids=["all rows", "first row"])
@pytest.mark.parametrize(
    "damage", [lambda packed: flip(packed, -3), lambda packed: packed[:-2]], ids=["flipped", "cut"]
)
def test_stream_is_read_to_its_end_so_a_bad_trailer_is_found(tmp_path, codec, rows, damage):
    path = write(tmp_path / "a.npy", damage(PACK[codec](CONTENT)))
    with pytest.raises(fl.FormatError) as caught:
        fl.load(path, rows=rows)
    assert caught.value.path == str(path)


def test_high_expansion_is_no_sign_of_trouble():
    want = np.zeros(3_000_000, "u1")
    assert_same(fl.load(gzip.compress(idx(want))), want)


def test_gzip_loads_without_isal(tmp_path):
    path = write(tmp_path / "a.npy.gz", gzip.compress(CONTENT))
    script = (
        "import sys; sys.modules['isal'] = None; import fastload;"
        "sys.stdout.buffer.write(fastload.load(sys.argv[1]).tobytes())"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path]) == ARRAY.tobytes()


def test_gzip_written_by_isal_loads():
    assert_same(fl.load(pytest.importorskip("isal.igzip").compress(CONTENT)), ARRAY)

"""A file that is something else than it seems is named for what it is, and never misread."""

import gzip
import io
import lzma
import pickle
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from handmade import PACK, assert_mentions, assert_same, idx, labels, noise, npy, npz, write
from tfrecords import tfrecord

import fastload as fl

TOKENS = noise(3000, "<u2") % 50257
U2 = fl.Layout("<u2")


def zipped(members, method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(content, format=tarfile.PAX_FORMAT):
    file, member = io.BytesIO(), tarfile.TarInfo("tokens.bin")
    member.size = len(content)
    with tarfile.open(fileobj=file, mode="w", format=format) as archive:
        archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


class Pipe:
    def __init__(self, content):
        self.read = io.BytesIO(content).read


def refusal(source, **options):
    with pytest.raises(fl.FormatError) as caught:
        fl.load(source, **options)
    return str(caught.value).replace(str(source), "")


WRAPPED = {
    "npy": (npy(TOKENS), "npy"),
    "npy.gz": (gzip.compress(npy(TOKENS)), "npy"),
    "npz": (npz({"x": TOKENS}), "ZIP"),
    "zip": (zipped({"tokens.bin": TOKENS.tobytes()}, zipfile.ZIP_DEFLATED), "ZIP"),
    "cut zip": (zipped({"tokens.bin": TOKENS.tobytes()})[:1000], "ZIP"),
    "tar": (tarred(TOKENS.tobytes(), tarfile.GNU_FORMAT), "tar"),
    "tar.gz": (gzip.compress(tarred(TOKENS.tobytes())), "tar"),
    "idx": (idx(TOKENS.astype("i4")), "idx"),
    "tfrecord": (tfrecord([TOKENS.tobytes()]), "tfrecord"),
    "pickle": (pickle.dumps(TOKENS, 4), "pickle"),
    "lzma": (lzma.compress(TOKENS.tobytes(), lzma.FORMAT_ALONE, preset=0), "LZMA"),
    "gzip twice": (gzip.compress(gzip.compress(TOKENS.tobytes())), "twice"),
    "404": (b"404: Not Found", "404: Not Found"),
    "no entry": (b"Entry not found\n", "download"),
    "json error": (b'{"error": "Invalid credentials"}', "download"),
}


@pytest.mark.parametrize("key", WRAPPED)
def test_wrapper_is_never_read_as_tokens(tmp_path, key):
    content, word = WRAPPED[key]
    path = write(tmp_path / "train.bin", content)
    for source in (path, content, Pipe(content)):
        assert word in refusal(source, format=U2, on_error="skip")
    assert word in refusal([TOKENS.tobytes(), content], format=U2)
    assert word in refusal(path, format="cifar10", on_error="skip")
    with pytest.raises(fl.FormatError, match=word):
        fl.open(path, format=U2)


def test_zstd_gives_its_tokens_whatever_the_name(tmp_path):
    content = pytest.importorskip("zstandard").compress(TOKENS.tobytes())
    for source in (write(tmp_path / "train.bin", content), content, Pipe(content)):
        assert_same(fl.load(source, format=U2), TOKENS)
    with fl.open(tmp_path / "train.bin", format=U2) as ds:
        assert_same(ds[:], TOKENS)


MAGICS = [
    b"\x93NUMPY",
    b"PK\3\4",
    b"PK\5\6",
    b"\x1f\x8b\x08\0",
    b"PAR1",
    b"x\x9c",
    b"404:",
    b"BZh9",
]


@pytest.mark.parametrize("magic", MAGICS)
@pytest.mark.parametrize(
    "rest", [TOKENS, np.arange(2, 900, dtype="<u2")], ids=["noise", "counting"]
)
def test_tokens_that_only_start_like_a_magic_load(tmp_path, magic, rest):
    content = magic + rest.tobytes()
    got = fl.load(write(tmp_path / "train.bin", content), format=U2)
    assert got.tobytes() == content


@pytest.mark.parametrize("codec", PACK)
def test_stream_damaged_at_its_start_is_not_taken_for_tokens(codec):
    content = bytearray(PACK[codec](TOKENS.tobytes()))
    content[{"zlib": -1}.get(codec, 10)] ^= 6
    assert codec in refusal(bytes(content), format=fl.Layout("u1"))


def test_layout_that_accounts_for_the_wrapper_reads_it():
    assert_same(fl.load(npy(TOKENS), format=fl.Layout("<u2", header=128)), TOKENS)
    assert "npy" in refusal(npy(TOKENS), format=fl.Layout("<u2", header=64))
    frame = fl.Layout([("n", "<u8"), ("a", "<u4"), ("data", "u1", ("n",)), ("b", "<u4")])
    assert fl.load(tfrecord([b"ab"]), format=frame)["data"].tolist() == [[97, 98]]
    assert fl.load(npy(TOKENS), format=U2, compression=None).tobytes() == npy(TOKENS)


def test_text_loads_as_bytes():
    text = b"Not found, she said, and went on looking.\n" * 20
    assert fl.load(text, format=fl.Layout("u1")).tobytes() == text


@pytest.mark.parametrize("name", ["ids.u64bin", "ids.bin"])
@pytest.mark.parametrize(
    "values",
    [np.arange(200, dtype="<u8"), noise(200, "<u8"), noise(200, "<f8"), np.arange(200.0)],
    ids=["small", "hashes", "doubles", "whole doubles"],
)
def test_matrix_of_8_byte_values_is_not_ground_truth(tmp_path, name, values):
    path = write(tmp_path / name, struct.pack("<II", 20, 10) + values.tobytes())
    assert "format=" in refusal(path)


def test_ground_truth_is_told_by_its_distances_under_any_name(tmp_path):
    want = {"ids": noise((4, 5), "<i4"), "distances": np.arange(20, dtype="<f4").reshape(4, 5)}
    content = struct.pack("<II", 4, 5) + b"".join(each.tobytes() for each in want.values())
    assert_same(fl.load(write(tmp_path / "deep-10M", content)), want)


@pytest.mark.parametrize("count", [3073, 3074, 3073 * 3])
@pytest.mark.parametrize(
    ("dtype", "classes"), [("u1", 10), ("u1", 100), ("<u2", 256), ("<i8", 256)]
)
def test_small_labels_are_not_cifar(tmp_path, count, dtype, classes):
    content = bytearray(labels(count, classes).astype(dtype).tobytes())
    for size in (3073, 3074):
        content[::size] = bytes(len(content[::size]))
    assert "format=" in refusal(write(tmp_path / "labels.bin", bytes(content)))
    assert "format=" in refusal(gzip.compress(content))


FOREIGN = {
    "feather 1": (lambda: b"FEA1" + bytes(60), "Feather", "pyarrow"),
    "hdf5": (lambda: b"\x89HDF\r\n\x1a\n" + bytes(200), "HDF5", "h5py"),
    "mat": (lambda: b"MATLAB 7.3".ljust(512) + b"\x89HDF\r\n\x1a\n", "HDF5", "h5py"),
    "pt": (lambda: zipped({"a/data.pkl": b"\x80\2}.", "a/data/0": b"1"}), "PyTorch", "torch.load"),
    "old pt": (lambda: pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch", "torch.load"),
    "snappy": (lambda: b"\xff\6\0\0sNaPpY" + bytes(20), "snappy", "python-snappy"),
    "apple": (lambda: b"\0\5\x16\7\0\2\0\0Mac OS X" + bytes(99), "macOS", "._"),
}


@pytest.mark.parametrize("key", FOREIGN)
def test_foreign_file_is_named_with_its_reader(tmp_path, key):
    make, *words = FOREIGN[key]
    for name, format in [
        ("a", None),
        ("a.npy", None),
        ("a.fvecs", None),
        ("a", "tfrecord"),
        ("a", U2),
    ]:
        message = refusal(write(tmp_path / name, make()), format=format, on_error="skip")
        assert all(word in message for word in words), message


def test_snappy_without_a_signature_is_named(tmp_path):
    block = b"\x14\x4c" + tfrecord([b"abcd"])
    content = struct.pack(">I", len(block)) + block
    assert "snappy" in refusal(content)
    assert "snappy" in refusal(write(tmp_path / "a.tfrecord.snappy", content * 2))


def test_bare_tokens_named_npy_get_their_layout(tmp_path):
    path = write(tmp_path / "part-0.npy", TOKENS.tobytes())
    assert 'Layout("<u2")' in refusal(path)
    assert_same(fl.load(path, format=U2), TOKENS)


@pytest.mark.parametrize(
    ("name", "content", "word"),
    [
        ("a.npy", npy(np.arange(20)).replace(b"\n", b"\r\n"), "CR LF"),
        ("a.npy", npy(np.arange(20)).decode("utf8", "replace").encode(), "as text"),
        ("a.npy", b"1.0 2.0\n3.0 4.0\n", "loadtxt"),
        ("a.npy", bytes(8192), "zeros"),
        ("a.npy", npy(np.array({"a": 1})), "allow_pickle"),
        ("a.csv", b"a,b\n1,2\n", "CSV"),
        ("a.csv", "a,b\n1,2\n".encode("utf16"), "CSV"),
        ("a.tfrecord.idx", b"0 120\n120 130\n", "text"),
        ("a.fvecs", np.ones((5, 4), "<f4").tobytes(), "Layout"),
        ("a.zip", zipped({"train.csv": b"1,2"}), "train.csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_everyday_mishap_is_explained(tmp_path, name, content, word):
    path = write(tmp_path / name, content)
    with pytest.raises(fl.FormatError) as caught:
        fl.load(path)
    assert caught.value.path == str(path)
    assert_mentions(caught.value, word)

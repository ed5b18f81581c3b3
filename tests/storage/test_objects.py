"""File objects: read by position where they can seek, and often outlived by their datasets."""

import bz2
import gzip
import io
import lzma
import os
import tarfile
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from handmade import FORMATS, assert_same, npy, sample, take

import fastload as fl
from fastload._core.source import Seekable
from fastload._storage.find import find_sources

ROWS = np.arange(200_000, dtype="i4").reshape(-1, 10)
CONTENT = npy(ROWS)


class Counting:
    """It has only the three methods that are needed, and gives short reads."""

    def __init__(self, file):
        self.inner, self.count = file, 0

    def read(self, size):
        data = self.inner.read(min(size, 30_000))
        self.count += len(data)
        return data

    def seek(self, *place):
        return self.inner.seek(*place)

    def tell(self):
        return self.inner.tell()

    def fileno(self):
        raise AssertionError("the descriptor must not be used")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "a.npy").write_bytes(CONTENT)
    return tmp_path / "a.npy"


def test_only_the_wanted_rows_are_fetched():
    file = Counting(io.BytesIO(CONTENT))
    assert_same(fl.load(file, rows=[19_000, 3]), ROWS[[19_000, 3]])
    file.seek(0)
    with file.inner, fl.open(file) as ds:
        assert_same(ds[5000:5010], ROWS[5000:5010])
    assert file.count < 20_000
    assert "close" not in vars(file.inner)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("wrap", [Counting, lambda file: file])
def test_every_format_is_read_from_the_current_position(format, pack, wrap):
    part = sample(format)
    file = wrap(io.BytesIO(b"prefix" + pack(part.content)))
    file.seek(6)
    assert_same(fl.load(file, format=format), part.data)
    assert file.read(1) == b""
    file.seek(6)
    assert_same(fl.open(file, format=format)[[2, 0]], take(part.data, [2, 0]))


def test_variable_records_are_read_by_position(tmp_path):
    fl.save(tmp_path / "a.tfrecord", {"x": np.arange(500)})
    with (tmp_path / "a.tfrecord").open("rb") as file, fl.open(file) as ds:
        assert ds[[499, 7]]["x"].tolist() == [499, 7]


def test_threads_and_datasets_share_an_object_and_leave_its_position(path):
    with path.open("rb", buffering=0) as file:
        first = fl.open(file)
        file.seek(0)
        both = first, fl.open(file)
        file.seek(77)
        rows = np.random.default_rng(0).integers(len(ROWS), size=(100, 8))
        with ThreadPoolExecutor(4) as pool:
            got = list(pool.map(lambda k: both[k % 2][rows[k]], range(100)))
        assert file.tell() == 77
    assert_same(np.array(got), ROWS[rows])


@contextmanager
def opened(kind, path):
    temporary = {
        "temporary": tempfile.TemporaryFile,
        "named": tempfile.NamedTemporaryFile,
        "spooled": tempfile.SpooledTemporaryFile,
    }
    if kind in temporary:
        with temporary[kind]() as file:
            file.write(CONTENT)
            file.seek(0)
            yield file
    elif kind == "fsspec":
        with pytest.importorskip("fsspec").open(path) as file:
            yield file
    elif kind.startswith("r"):
        with tarfile.open(path.with_name("a.tar"), "w" + kind[1:]) as archive:
            archive.add(path, "a")
        with tarfile.open(path.with_name("a.tar"), kind) as archive:
            yield archive.extractfile(archive.next())
    elif kind == "zip":
        with zipfile.ZipFile(path.with_name("a.zip"), "w") as archive:
            archive.writestr("a", CONTENT)
            with archive.open("a") as file:
                yield file
    else:
        with path.open("rb") as file:
            yield Counting(file) if kind == "wrapped" else file


@pytest.mark.parametrize(
    "kind", ["plain", "temporary", "named", "spooled", "fsspec", "r|", "r:gz", "zip"]
)
def test_dataset_outlives_its_object_and_the_file(path, kind):
    with opened(kind, path) as file:
        assert isinstance(find_sources(file)[0], Seekable) == (kind not in ("r|", "r:gz", "zip"))
    if os.name == "nt" and kind in ("temporary", "named"):
        pytest.skip("Windows reopens a file by its path, and this one has gone by then")
    with opened(kind, path) as file:
        ds = fl.open(file)
    if os.name != "nt":
        path.unlink()
    assert_same(ds[::7], ROWS[::7])


def test_plain_file_outlives_its_object_from_the_position_that_it_had(path):
    path.write_bytes(b"prefix" + CONTENT)
    with path.open("rb") as file:
        file.read(6)
        ds = fl.open(file)
    assert_same(ds[[19_999, 0]], ROWS[[19_999, 0]])


@pytest.mark.parametrize("kind", ["wrapped", "r:"])
def test_other_object_that_is_closed_says_so(path, kind):
    with opened(kind, path) as file:
        ds = fl.open(file)
        assert_same(ds[::7], ROWS[::7])
    with pytest.raises(ValueError, match=r"is closed.*Keep the object open"):
        ds[9000]


def test_subclass_that_changes_the_bytes_is_not_bypassed(path):
    class Inverting(io.FileIO):
        def read(self, size):
            return (~np.frombuffer(super().read(size), "u1")).tobytes()

    path.write_bytes((~np.frombuffer(CONTENT, "u1")).tobytes())
    with Inverting(path) as file:
        assert_same(fl.open(file)[::7], ROWS[::7])


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
@pytest.mark.parametrize("wrap", [lambda file: file, io.BufferedReader, Counting])
def test_objects_that_seek_by_unpacking_are_read_once(module, wrap):
    packed = Counting(io.BytesIO(content := module.compress(npy(ROWS[:2000]))))
    assert_same(fl.load(wrap(module.open(packed)), rows=[9, 2]), ROWS[[9, 2]])
    assert packed.count == len(content)


@pytest.mark.skipif(os.name == "nt", reason="counts descriptors")
def test_object_is_left_as_it_is_and_no_descriptor_is_lost(path):
    with path.open("rb") as file:
        before = len(os.listdir("/dev/fd"))
        with fl.open(file) as ds:
            assert len(ds) == len(ROWS)
            assert "close" not in vars(file)
        assert len(os.listdir("/dev/fd")) <= before


def test_bytes_object_may_be_used_again():
    ds = fl.open(file := io.BytesIO(CONTENT))
    file.seek(0)
    file.write(bytes(len(CONTENT)))
    file.truncate(0)
    assert_same(ds[:], ROWS)


def test_file_that_is_rewritten_under_its_object_is_an_error(path):
    with path.open("rb") as file:
        ds = fl.open(file)
        path.write_bytes(npy(-ROWS))
        os.utime(path, (1, 1))
        with pytest.raises(fl.FormatError, match=r"changed|rewritten"):
            ds[9000]
    with pytest.raises(fl.FormatError, match=r"changed|rewritten"):
        ds[9000]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("wrapped", [False, True])
def test_forked_child_does_not_touch_the_object(path, wrapped):
    def child_reads():
        if wrapped:
            with pytest.raises(ValueError, match="can't be used after a fork"):
                ds[:]
        else:
            assert_same(ds[:], ROWS)

    with path.open("rb", buffering=0) as inner:
        file = Counting(inner)
        with fl.open(file if wrapped else inner) as ds:
            inner.seek(77)
            before = file.count
            if not (child := os.fork()):
                try:
                    child_reads()
                    os._exit(0)
                finally:
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0
            assert (inner.tell(), file.count) == (77, before)
            assert_same(ds[:], ROWS)

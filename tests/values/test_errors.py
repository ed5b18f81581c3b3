import errno
import gzip
import io
import pickle

import numpy as np
import pytest
from handmade import Trickle, assert_mentions, flip, noise, npy, vecs, write

import fastload as fl

WHOLE = vecs(noise((2000, 4), "f4"))
DAMAGED = flip(WHOLE, 1500 * 20)


def raised(source, **options):
    with pytest.raises((ValueError, AssertionError)) as caught:
        fl.load(source, **options)
    return caught.value


def test_errors_are_caught_by_their_standard_bases():
    assert issubclass(fl.FormatError, ValueError)
    assert issubclass(fl.LimitError, fl.FormatError)
    assert issubclass(fl.CheckError, AssertionError)
    assert issubclass(fl.DataLossWarning, UserWarning)


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
def test_format_error_gives_the_place_within_the_damaged_file(tmp_path, wrap):
    paths = [write(tmp_path / "a.fvecs", WHOLE), write(tmp_path / "b.fvecs", wrap(DAMAGED))]
    error = raised(paths)
    assert (error.path, error.record, error.offset) == (str(paths[1]), 1500, 30_000)
    assert str(paths[1]) in str(error)
    assert_mentions(error, "record 1500", "30,000")


def test_record_is_counted_in_the_file_and_not_in_the_rows():
    error = raised(DAMAGED, format="fvecs", rows=[3, 1500])
    assert (error.record, error.offset) == (1500, 30_000)


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO, Trickle])
def test_nameless_source_has_no_path(wrap):
    error = raised(wrap(DAMAGED), format="fvecs")
    assert (error.path, error.record) == (None, 1500)
    assert "None" not in str(error)


def test_open_file_lends_its_name(tmp_path):
    path = write(tmp_path / "a.fvecs", DAMAGED)
    with path.open("rb") as file:
        assert raised(file).path == str(path)


@pytest.mark.parametrize(
    ("kind", "content", "options", "attributes"),
    [
        (fl.FormatError, DAMAGED, {}, ["path", "record", "offset"]),
        (fl.LimitError, WHOLE, {"max_bytes": 10}, ["path", "record", "offset"]),
        (fl.CheckError, WHOLE, {"bounds": (0, 1)}, ["index", "value"]),
    ],
    ids=["format", "limit", "check"],
)
def test_errors_pickle_whole(tmp_path, kind, content, options, attributes):
    error = raised(write(tmp_path / "a.fvecs", content), **options)
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (kind, str(error))
    for name in attributes:
        assert getattr(copy, name) == getattr(error, name)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "zip"},
        {"on_error": "ignore"},
        {"threads": 0},
        {"max_bytes": -1},
        {"fields": "label"},
        {"convert": "float33"},
        {"out": [0, 0]},
    ],
    ids=str,
)
def test_bad_argument_is_a_value_error_that_does_not_blame_the_file(options):
    error = raised(npy(np.arange(2)), **options)
    assert isinstance(error, ValueError) and not isinstance(error, fl.FormatError)


def test_text_stream_is_refused():
    assert_mentions(raised(io.StringIO("text")), "binary")


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_os_error_passes_through(wrap, on_error):
    class FailingDisk(Trickle):
        def readinto(self, buffer):
            if count := super().readinto(buffer):
                return count
            raise OSError(errno.EIO, "Input/output error")

    with pytest.raises(OSError) as caught:
        fl.load(FailingDisk(wrap(WHOLE)[:20_000]), format="fvecs", on_error=on_error)
    assert caught.value.errno == errno.EIO

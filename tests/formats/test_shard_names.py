"""Tars whose names make no samples or the wrong ones, and what lies beside a RecordIO file."""

import cProfile
import io
import pstats
import tarfile
from itertools import accumulate

import pytest
from image_shards import image_record

import fastload as fl


def tar(members, kind=tarfile.GNU_FORMAT):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", format=kind) as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize("read", [fl.load, fl.open])
@pytest.mark.parametrize("fields", [None, "jpg"])
def test_tar_whose_members_are_all_ignored_is_an_error(read, fields):
    content = tar({"0001": b"a", "._0001.jpg": b"b"})
    with pytest.raises(fl.FormatError, match="no member of the tar belongs to a sample"):
        read(content, fields=fields)


@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT, tarfile.PAX_FORMAT])
@pytest.mark.parametrize(
    "name", ["__meta__/a.json", "./__meta__/a.json", f"__x__/{'d' * 99}/a.txt"]
)
def test_metadata_folder_is_no_sample(kind, name):
    members = {name: b"{}", "__a/0.jpg": b"a", "b/__meta__/1.jpg": b"b"}
    loaded = fl.load(tar(members, kind))
    assert list(loaded) == ["__key__", "jpg"]
    assert loaded["jpg"].tolist() == [b"a", b"b"]


def test_key_in_a_metadata_folder_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="__folder__"):
        fl.save(tmp_path / "a.tar", {"__key__": [b"__meta__/a"], "jpg": [b"a"]})


def test_numbers_after_a_dot_are_fields_only_when_asked_for():
    content = tar({f"{kind}.{k}.jpg": bytes([k]) for kind in ("cat", "dog") for k in (1, 2)})
    for fields in (None, "jpg"):
        with pytest.raises(fl.FormatError, match="first dot"):
            fl.load(content, fields=fields)
    assert fl.load(content, fields="2.jpg").tolist() == [b"\2", b"\2"]


def test_numbered_pictures_beside_a_plain_field_are_one_sample():
    loaded = fl.load(tar({"a.1.jpg": b"x", "a.2.jpg": b"y", "a.cls": b"3"}))
    assert list(loaded) == ["__key__", "1.jpg", "2.jpg", "cls"]


def test_skipping_names_with_dots_takes_calls_in_proportion():
    def calls(count):
        content = tar({f"img{k}.v{k}.jpg": b"" for k in range(count)})
        warned = pytest.warns(fl.DataLossWarning, match=f"skipped {count:,}")
        with warned, cProfile.Profile() as profile:
            assert len(fl.load(content, on_error="skip", threads=1)["__key__"]) == 0
        return pstats.Stats(profile).total_calls

    many = calls(3000)
    assert many < 4 * calls(1000)


def test_class_may_have_a_byte_order_mark_or_a_fraction_of_zero():
    texts = [b"\xef\xbb\xbf7\r\n", b"3.0", b"-10.00\n", b"100", b"0.0"]
    content = tar({f"{k}.cls": text for k, text in enumerate(texts)})
    assert fl.load(content, fields="cls").tolist() == [7, 3, -10, 100, 0]


@pytest.mark.parametrize("text", [b"3.5", b"3.50", b"3.05", b".0", b"3.0.0", b"\xef\xbb\xbf"])
def test_class_is_never_rounded(text):
    with pytest.raises(fl.FormatError, match="not a decimal integer"):
        fl.load(tar({"a.cls": text}), fields="cls")


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_recordio_cut_between_records_is_found_by_its_index(tmp_path, start, newline):
    records = [image_record(b"image", 0, k) for k in range(900)]
    offsets = list(accumulate(map(len, records), initial=0))[:-1]
    lines = [f"{k}\t{offset}{newline}" for k, offset in enumerate(offsets)]
    (tmp_path / "a.idx").write_bytes((start + "".join(lines)).encode())
    (path := tmp_path / "a.rec").write_bytes(b"".join(records))
    assert len(fl.open(path)) == 900
    path.write_bytes(b"".join(records[:-1]))
    for read in (fl.load, fl.open):
        with pytest.raises(fl.FormatError, match=r"its .idx promises 900 records.*truncated"):
            read(path)
    with pytest.warns(fl.DataLossWarning):
        assert len(fl.open(path, on_error="skip")) == 899

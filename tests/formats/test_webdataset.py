import gzip
import io
import pickle
import tarfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from handmade import Trickle, assert_same, flip, noise, npy, npy_with_header, patch, write
from image_shards import signed, tar, tight

import fastload as fl
from fastload._cli import main
from fastload._formats.webdataset import samples as webdataset
from fastload._tables import sparse as skim

GOLDEN = Path(__file__).parents[1] / "golden" / "sample.webdataset"
DIALECTS = [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]


def picture(k, size=300):
    return noise(size + 37 * k % 700, seed=k).tobytes()


def samples(numbers, size=300, folder=""):
    for k in numbers:
        yield f"{folder}{k:04}.jpg", picture(k, size)
        yield f"{folder}{k:04}.cls", b"%d" % k


def lists(columns):
    return {name: column.tolist() for name, column in columns.items()}


def expected(numbers, size=300, folder=""):
    return {
        "__key__": [f"{folder}{k:04}".encode() for k in numbers],
        "jpg": [picture(k, size) for k in numbers],
        "cls": list(numbers),
    }


def skipping(source, **options):
    with pytest.warns(fl.DataLossWarning):
        return fl.load(source, on_error="skip", **options)


def headers_of(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return archive.getmembers()


def untarred(path):
    with tarfile.open(path) as archive:
        return [(each.name, archive.extractfile(each).read()) for each in archive]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("folder", ["", "./v1.2/", "é" * 30 + "/" + "d" * 31 + "/", "long/" * 28])
def test_every_dialect_gives_the_same_samples(dialect, folder):
    content = tar(samples(range(5), folder=folder), dialect)
    assert lists(fl.load(content)) == expected(range(5), folder=folder)


def test_sample_whose_names_are_split_differently_stays_one():
    key = "folder/" + "k" * 88
    content = tar([(f"{key}.a", b"1"), (f"{key}.longer", b"2")], tarfile.USTAR_FORMAT)
    assert lists(fl.load(content)) == {"__key__": [key.encode()], "a": [b"1"], "longer": [b"2"]}


def test_size_may_be_in_base_256_or_in_a_pax_header():
    content = tar([("a.txt", b"hello")])
    binary = signed(patch(content, 124, b"\x80" + (5).to_bytes(11, "big")))
    info = tarfile.TarInfo("a.txt")
    info.pax_headers = {"size": "5"}
    for each in (binary, info.tobuf(tarfile.PAX_FORMAT) + content[512:]):
        assert headers_of(each)[0].size == 5
        assert fl.load(each, fields="txt").tolist() == [b"hello"]


def test_members_of_no_sample_do_not_cut_one_apart():
    folder = {"type": tarfile.DIRTYPE}
    members = [
        ("d.x", folder),
        ("d.x/._a.JPG", b"?"),
        ("d.x/a.JPG", b"1"),
        ("d.x/._a.seg.png", b"?"),
    ]
    members += [("README", b"?"), ("d.x/a.seg.png", b""), ("d.x/.DS_Store", b"?"), ("e", folder)]
    assert lists(fl.load(tar(members))) == {"__key__": [b"d.x/a"], "jpg": [b"1"], "seg.png": [b""]}


def test_empty_shard_is_valid(tmp_path):
    paths = [write(tmp_path / "0.tar", tar([])), write(tmp_path / "1.tar", tar(samples(range(2))))]
    assert lists(fl.load(paths[0])) == {"__key__": []}
    assert lists(fl.load(paths)) == expected(range(2))


def test_cls_is_read_as_python_reads_it():
    texts = [b"7", b" 12\r\n", b"-1", b"+003", b"9223372036854775807", b"-9223372036854775808"]
    loaded = fl.load(tar((f"{k}.cls", text) for k, text in enumerate(texts)), fields="cls")
    assert_same(loaded, np.array([*map(int, texts)], np.int64))


@pytest.mark.parametrize(
    "text", [b"", b"-", b"1.5", b"1 2", b"cat", b"9223372036854775808", b"9" * 30]
)
def test_cls_that_is_no_integer_names_its_key(text):
    content = tar([("a.cls", b"1"), ("b.cls", text), ("c.cls", b"3")])
    with pytest.raises(fl.FormatError, match=r"record 1 at byte 1,024: sample 'b' .* decimal"):
        fl.load(content)
    assert skipping(content, fields="cls").tolist() == [1, 3]
    assert fl.verify(content).records == 2


def arrays_tar(arrays):
    return tar(
        (f"{k}.x.npy", each if type(each) is bytes else npy(each)) for k, each in enumerate(arrays)
    )


@pytest.mark.parametrize("dtype", ["u1", ">f4", "<c8", "S3"])
@pytest.mark.parametrize("shape", [(), (3,), (2, 5), (0, 2)])
def test_npy_members_of_one_shape_are_an_array(dtype, shape):
    whole = np.arange(4 * int(np.prod(shape))).astype(dtype).reshape(4, *shape)
    loaded = fl.load(arrays_tar(whole[k, ...] for k in range(4)), fields="x.npy")
    assert_same(loaded, whole.astype(whole.dtype.newbyteorder("=")))


def test_npy_members_whose_first_axis_differs_are_ragged(tmp_path):
    arrays = [noise((n, 2), "<i2", seed=n) for n in (3, 3, 0, 12, 100)]
    odd = npy_with_header('{"shape":(1,2),"descr":"<i2","fortran_order":False}', b"\1\0\2\0")
    paths = [write(tmp_path / "0.tar", arrays_tar(arrays[:2]))]
    paths.append(write(tmp_path / "1.tar", arrays_tar([*arrays[2:], odd])))
    for _ in ("scanned", "cached"):
        with fl.open(paths, fields="x.npy", convert="float32") as ds:
            assert ds[::-1].tolist() == [[[1, 2]]] + [each.tolist() for each in arrays[::-1]]


@pytest.mark.parametrize(
    "other",
    [np.ones((2, 3), "f4"), np.ones((2, 4), "u1"), np.ones((2, 3), "u1", order="F"), np.uint8(1)],
)
def test_npy_members_that_make_no_column_stay_bytes(other):
    files = [npy(np.ones((2, 3), "u1")), npy(other)]
    assert fl.load(arrays_tar(files), fields="x.npy").tolist() == files


@pytest.mark.parametrize(
    "damage", [lambda file: file[:-1], lambda file: flip(file, 1), lambda file: flip(file, 14)]
)
def test_damaged_npy_member_costs_only_its_sample(damage):
    content = arrays_tar([np.arange(3), damage(npy(np.arange(3))), np.arange(3) + 5])
    with pytest.raises(fl.FormatError, match=r"sample '1' .* npy"):
        fl.load(content)
    assert_same(skipping(content, fields="x.npy"), np.array([[0, 1, 2], [5, 6, 7]]))


MIXED = tar([("a.jpg", b"1"), ("b.png", b"2"), ("c.png", b"x"), ("c.jpg", b"3")])


def test_alternatives_take_the_first_that_a_sample_has():
    assert lists(fl.load(MIXED, fields=["jpg;png"])) == {"jpg;png": [b"1", b"2", b"3"]}
    assert fl.verify(MIXED) == fl.Report(3, [])


def test_sample_that_lacks_a_field_is_named_or_left_out():
    with pytest.raises(fl.FormatError, match=r"sample 'b' lacks the field 'jpg'; it has \['png'\]"):
        fl.load(MIXED, fields="jpg")
    with pytest.warns(fl.DataLossWarning, match="skipped 1 "):
        ds = fl.open(MIXED, fields=["__key__", "jpg"], on_error="skip")
    assert lists(ds[[1, 0]]) == {"__key__": [b"c", b"a"], "jpg": [b"3", b"1"]}


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (sorted(samples(range(3)), key=lambda member: member[0][::-1]), "sort the tar"),
        ([("a.jpg", b""), ("a.JPG", b"")], "'a' has the field 'jpg' twice"),
        ([("a.jpg", b""), ("b.jpg", {"type": tarfile.LNKTYPE, "linkname": "a.jpg"})], "a link"),
        ([("a.jpg", b""), ("\x1b[2J.png", b"")], r"'a' lacks the field 'png'"),
        ([("a.jpg", b""), ("\x1b[2J.jpg", b""), ("\x1b[2J.jpg", b"")], r"'\\x1b\[2J' has"),
    ],
)
def test_malformed_sample_is_explained(members, words):
    with pytest.raises(fl.FormatError, match=words):
        fl.load(tar(members))
    assert not fl.verify(tar([*members, ("z.cls", b"1")])).ok


def test_joined_tars_are_never_read_as_just_the_first():
    content = tar(samples(range(2))) + tar(samples(range(2, 4)))
    with pytest.raises(fl.FormatError, match="follows the end marker"):
        fl.load(content)
    assert lists(skipping(content)) == expected(range(4))


def test_cut_at_any_byte_is_an_error_and_skip_keeps_whole_samples():
    content = tight(tar(samples(range(2), size=1)))
    assert lists(fl.load(content)) == expected(range(2), size=1)
    one = tight(tar([("a.jpg", b"1")]))
    for size in range(len(one)):
        with pytest.raises(fl.FormatError):
            fl.load(one[:size], format="webdataset", fields="jpg")
    for size in range(256, len(content), 256):
        rest = skipping(content[:size], format="webdataset", fields="cls")
        assert rest.tolist() == ([0] if size >= 2560 else [])


def test_flip_in_a_header_or_the_marker_is_an_error_or_harmless():
    content = tight(tar([("a.txt", b"1"), ("b.txt", b"2")]))
    refused = 0
    for offset in [*range(1024, 1536), *range(1537, len(content), 7)]:
        try:
            loaded = fl.load(flip(content, offset), format="webdataset", fields=["__key__", "txt"])
        except fl.FormatError:
            refused += 1
        else:
            assert lists(loaded) == {"__key__": [b"a", b"b"], "txt": [b"1", b"2"]}
    assert refused > 650


@pytest.mark.parametrize(
    ("dialect", "folder"), [(DIALECTS[1], ""), (DIALECTS[1], "d/" * 60), (DIALECTS[2], "d/" * 60)]
)
def test_damaged_header_costs_only_its_sample(dialect, folder):
    content = tar(samples(range(3), folder=folder), dialect)
    members = headers_of(content)
    headers = {at for each in members[2:4] for at in (each.offset, each.offset_data - 512)}
    for offset in (at + field for at in headers for field in (1, 105, 130, 150, 156)):
        with warnings.catch_warnings(action="ignore", category=fl.DataLossWarning):
            ds = fl.open(flip(content, offset), on_error="skip")
        assert lists(ds[:]) == expected([0, 2], folder=folder)


def test_recovery_does_not_take_samples_from_a_member_that_is_a_tar():
    content = tar([("a.bin", b"1"), ("b.bin", tar([("inner.bin", b"?")])), ("c.bin", b"3")])
    assert skipping(flip(content, 1024 + 105), fields="bin").tolist() == [b"1", b"3"]


def test_size_that_a_header_only_claims_takes_no_memory():
    content = signed(patch(tar([("a.bin", b"1")]), 124, b"\x80" + (1 << 50).to_bytes(11, "big")))
    for each in (content, gzip.compress(content)):
        with pytest.raises(fl.FormatError, match=r"truncated|limit"):
            fl.load(each)


def test_plain_fields_are_read_from_a_pipe_without_a_scan(monkeypatch):
    monkeypatch.setattr("fastload._tables.framed.scans_of", None)
    pipe = Trickle(gzip.compress(tar(samples(range(9)))), 333)
    assert lists(fl.load(pipe, fields=["__key__", "jpg", "cls"])) == expected(range(9))


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("shuffle", [True, "blocks"])
def test_shuffled_ranks_cover_the_shards_and_resume(tmp_path, pack, shuffle):
    for k in range(3):
        write(tmp_path / f"{k}.tar", pack(tar(samples(range(10 * k, 10 * k + 10)))))
    ds, seen = pickle.loads(pickle.dumps(fl.open(tmp_path / "*.tar"))), []
    assert ds.format == "webdataset"
    for rank in range(2):
        first, second = (
            ds.batches(5, shuffle=shuffle, rank=rank, world_size=2, drop_last=False) for _ in "12"
        )
        batches = [next(iter(first))]
        second.load_state_dict(first.state_dict())
        for batch in [*batches, *second]:
            assert lists(batch) == expected(batch["cls"].tolist())
            seen += batch["cls"].tolist()
    assert sorted(seen) == list(range(30)) != seen


def test_table_tells_a_rows_key():
    from fastload._core.options import Settings
    from fastload._dataset.opening import open_source, resolve

    opened = open_source(resolve(tar(samples(range(3)))), None, "auto", Settings(), "jpg")
    assert opened.plan("jpg").joined().key_of(2) == "0002"


def test_scan_of_a_large_file_reads_only_around_its_headers(tmp_path, monkeypatch):
    members = [
        each
        for k in range(40)
        for each in (*samples([k], 250_000), (f"{k:04}.npy", npy(np.arange(k))))
    ]
    content, real, touched = tar(members, tarfile.PAX_FORMAT), webdataset.tar.read_headers, []

    def watched(origin, buffer, offset):
        np.asarray(buffer)[:] = 0xAA
        goes_on = real(origin, buffer, offset)
        touched.append(np.count_nonzero(np.asarray(buffer) != 0xAA))
        return goes_on

    monkeypatch.setattr(webdataset.tar, "read_headers", watched)
    loaded = lists(fl.open(write(tmp_path / "a.tar", content))[:])
    assert loaded == expected(range(40), 250_000) | {"npy": [list(range(k)) for k in range(40)]}
    assert 0 < sum(touched) < len(content) / 15


@pytest.mark.parametrize("seed", range(8))
def test_skimming_finds_what_reading_finds(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(skim, "CHUNK", 5000)
    rng = np.random.default_rng(seed)
    members = [m for k in range(30) for m in samples([k], rng.choice([0, 9000, 70_000]), "d/" * 60)]
    content = tar(members, DIALECTS[1 + seed % 2])
    header = headers_of(content)[rng.integers(1, 60)].offset
    content = [content, flip(content, header + 130), content[: header + 700], content * 2][
        seed // 2
    ]
    with warnings.catch_warnings(action="ignore", category=fl.DataLossWarning):
        skimmed = fl.open(write(tmp_path / "a.tar", content), on_error="skip")[:]
        assert lists(skimmed) == lists(fl.load(content, on_error="skip"))


def golden_columns():
    return {
        "__key__": ["a", "v1.0/" + "é" * 60],
        "jpg": [b"\xff\xd8", b""],
        "cls": np.array([7, -12], np.int8),
        "x.npy": fl.Ragged(np.arange(6, dtype="<f4").reshape(3, 2), [0, 1, 3]),
    }


def test_saved_bytes_stay_the_same_and_tarfile_reads_them(tmp_path):
    fl.save(tmp_path / "a.tar", columns := golden_columns())
    assert (tmp_path / "a.tar").read_bytes() == GOLDEN.read_bytes()
    names, bodies = zip(*untarred(GOLDEN), strict=True)
    assert list(names) == [f"{key}.{name}" for key in columns["__key__"] for name in [*columns][1:]]
    assert bodies[:2] + bodies[3:5] == (b"\xff\xd8", b"7", b"", b"-12")
    assert_same(np.load(io.BytesIO(bodies[5])), columns["x.npy"][1])
    assert fl.load(GOLDEN, fields="x.npy").tolist() == columns["x.npy"].tolist()


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tgz"])
def test_samples_without_keys_are_numbered_across_batches(tmp_path, name):
    fl.save(
        tmp_path / name,
        ({"image": np.full((1500, 2), k, "u1"), "a": [b""] * 1500} for k in range(2)),
    )
    assert (tmp_path / name).read_bytes()[:2] == b"\x1f\x8b"
    loaded = fl.load(tmp_path / name)
    assert loaded["__key__"].tolist() == [b"%09d" % k for k in range(3000)]
    assert_same(loaded["image.npy"], np.arange(2, dtype="u1").repeat(3000).reshape(3000, 2))


def test_keys_may_be_text_in_several_batches(tmp_path):
    fl.save(tmp_path / "a.tar", ({"__key__": [key], "cls": [1]} for key in ("a", "é", "c")))
    with tarfile.open(tmp_path / "a.tar", encoding="utf8") as archive:
        assert archive.getnames() == ["a.cls", "é.cls", "c.cls"]


@pytest.mark.parametrize(
    "data",
    [
        np.arange(3),
        {"__key__": ["a"]},
        *({name: [b""]} for name in ("JPG", "a/b", "jpg;png", "")),
        *({"__key__": ["a", key], "jpg": [b"", b""]} for key in ("a", "b.c", "", "d/", "e\0")),
        [{"__key__": ["a"], "jpg": [b""]}] * 2,
        {"cls": [1.5]},
        {"cls": np.array([2**63], "u8")},
        {"x": [1], "x.npy": [2]},
    ],
)
def test_what_would_not_be_read_back_is_refused(tmp_path, data):
    with pytest.raises(ValueError, match=r"key|field|column"):
        fl.save(tmp_path / "a.tar", data)
    assert not list(tmp_path.iterdir())


def test_command_line(tmp_path, capsys):
    path, copy = str(write(tmp_path / "a.tar", tar(samples(range(30))))), str(tmp_path / "b.tar")
    for command, word in [("info", "webdataset"), ("show", "0001"), ("verify", "30")]:
        assert main([command, path]) == 0
        assert word in capsys.readouterr().out
    assert main(["convert", path, copy]) == 0
    assert untarred(copy) == list(samples(range(30)))


def test_large_file_is_described_from_a_sample(tmp_path, monkeypatch):
    monkeypatch.setattr("fastload._formats.readers.sizes.SMALL", 0)
    facts = fl.files.describe(write(tmp_path / "a.tar", tar(samples(range(30)))))
    assert [field["name"] for field in facts["fields"]] == ["__key__", "jpg", "cls"]
    assert facts["sampled_records"] == 30

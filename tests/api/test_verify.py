import gzip
import struct
import zipfile

import handmade as hm
import numpy as np
import pytest
import tfrecords as tfr

import fastload as fl

PAYLOADS = tfr.numbered(range(12))
STARTS = tfr.starts(PAYLOADS)
SAMPLES = {name: hm.sample(name) for name in hm.FORMATS} | {
    "tfrecord": hm.Sample("part.tfrecord", tfr.tfrecord(PAYLOADS), None),
    "tfrecord-raw": hm.Sample("raw.tfrecord", tfr.tfrecord([b"\xff" * k for k in range(12)]), None),
}


def places(report):
    return [(problem.record, problem.offset) for problem in report.problems]


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize("codec", [None, *hm.PACK])
def test_whole_file_is_ok(tmp_path, format, codec):
    name, content, _ = SAMPLES[format]
    report = fl.verify(hm.write(tmp_path / name, hm.PACK.get(codec, bytes)(content)))
    assert (report.ok, report.records, report.problems) == (True, 12, [])


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize("codec", [None, *hm.PACK])
def test_cut_file_is_a_problem_that_names_it(tmp_path, format, codec):
    name, content, _ = SAMPLES[format]
    path = hm.write(tmp_path / name, hm.PACK.get(codec, bytes)(content)[:-3])
    report = fl.verify(path, format=format)
    assert not report.ok
    assert all(isinstance(p, fl.FormatError) and p.path == str(path) for p in report.problems)


@pytest.mark.parametrize("format", SAMPLES)
def test_flipped_checksum_of_a_compressed_file_is_a_problem(format):
    assert not fl.verify(hm.flip(gzip.compress(SAMPLES[format].content), -6), format=format).ok


@pytest.mark.parametrize(
    "format", [name for name in SAMPLES if name not in ("cifar10", "cifar100")]
)
def test_flipped_header_is_a_problem(format):
    assert not fl.verify(hm.flip(SAMPLES[format].content, 0), format=format).ok


def test_records_before_a_cut_are_counted():
    report = fl.verify(SAMPLES["cifar10"].content[:-1], format="cifar10")
    assert (report.records, places(report)) == (11, [(11, 11 * 3073)])


def test_every_problem_of_a_tfrecord_is_listed_in_order():
    content = tfr.flipped(tfr.tfrecord(PAYLOADS), STARTS[2] + 14, STARTS[5], STARTS[8] + 14)
    report = fl.verify(content[:-1])
    assert (report.records, places(report)) == (8, [(k, STARTS[k]) for k in (2, 5, 8, 11)])


def test_every_row_with_a_wrong_length_is_listed():
    content = hm.flip(hm.flip(SAMPLES["fvecs"].content, 3 * 28), 7 * 28)
    report = fl.verify(content, format="fvecs")
    assert (report.records, places(report)) == (10, [(3, 84), (7, 196)])


def test_one_damaged_member_does_not_hide_another():
    members = {name: hm.noise(5000, seed=seed) for seed, name in enumerate("abc")}
    content = hm.npz(members)
    for name in "ac":
        content = hm.flip(content, content.index(members[name].tobytes()) + 4500)
    first, second = fl.verify(content).problems
    hm.assert_mentions(first, "a.npy", "checksum")
    hm.assert_mentions(second, "c.npy", "checksum")


def test_features_that_disagree_do_not_hide_damage():
    payloads = [tfr.example(x=tfr.ints(1))] * 3 + [tfr.example(x=tfr.floats(1))]
    report = fl.verify(tfr.flipped(tfr.tfrecord(payloads), tfr.starts(payloads)[1] + 14))
    assert (report.records, [problem.record for problem in report.problems]) == (3, [1, 3])


def test_declared_features_are_checked():
    report = fl.verify(tfr.tfrecord(PAYLOADS), format=fl.Example({"tokens": fl.Feature("int64")}))
    assert (report.records, len(report.problems)) == (3, 9)


def test_variable_layout_is_checked():
    layout = fl.Layout([("n", "u1"), ("values", "u1", ("n",))])
    report = fl.verify(b"\2ab\1c\3d", format=layout)
    assert (report.records, places(report)) == (2, [(2, 5)])


def test_flood_of_problems_is_counted_rather_than_kept():
    good = tfr.frame(b"\xff")
    report = fl.verify(good + hm.flip(good, 12) * 10_005)
    assert len(report.problems) == 10_001
    hm.assert_mentions(report.problems[-1], "5 more")


def test_bytes_after_an_npy_are_reported_though_load_ignores_them():
    content = SAMPLES["npy"].content
    report = fl.verify(content + b"extra")
    assert (report.records, places(report)) == (12, [(None, len(content))])
    hm.assert_mentions(report.problems[0], "5 surplus bytes")


def test_unequal_members_and_rank_0_are_fine():
    content = hm.npz({"a": np.arange(3), "b": np.arange(5), "c": np.float32(1)})
    assert fl.verify(content) == fl.Report(5, [])


@pytest.mark.parametrize("content", [b"", b"just some words", b"<!DOCTYPE html>"])
def test_unrecognised_file_is_a_problem(tmp_path, content):
    report = fl.verify(hm.write(tmp_path / "mystery", content))
    assert (report.records, places(report)) == (0, [(None, 0)])


def test_mistakes_of_the_caller_are_raised(tmp_path):
    with pytest.raises(FileNotFoundError):
        fl.verify(tmp_path / "absent.npy")
    with pytest.raises(ValueError, match="format is"):
        fl.verify(b"data", format="csv")
    with pytest.raises(ValueError, match="format names"):
        fl.verify({"x": b"data"}, format={"y": "npy"})


def test_files_after_a_damaged_one_are_checked(tmp_path):
    paths = tfr.write_shards(tmp_path, [3, 4, 5])
    for path in paths[::2]:
        path.write_bytes(path.read_bytes()[:-1])
    report = fl.verify(tmp_path / "part-*")
    assert (report.records, [p.path for p in report.problems]) == (10, list(map(str, paths[::2])))


@pytest.mark.parametrize("format", ["npy", "npz", "fvecs", "tfrecord"])
def test_pipe_is_checked(format):
    assert fl.verify(hm.Trickle(SAMPLES[format].content, 7), format=format) == fl.Report(12, [])


def test_dict_of_sources_must_have_equal_lengths():
    images = SAMPLES["idx"].content
    assert fl.verify({"image": images, "label": hm.idx(hm.labels(12))}) == fl.Report(12, [])
    (problem,) = fl.verify({"image": images, "label": hm.idx(hm.labels(11))}).problems
    hm.assert_mentions(problem, "differ in length", "12", "11")


def test_dict_of_sources_takes_a_format_for_each():
    sources = {"a": bytes(24), "b": SAMPLES["npy"].content[:-1]}
    report = fl.verify(sources, format={"a": fl.Layout("<u2")})
    assert (report.records, len(report.problems)) == (11, 1)


@pytest.mark.parametrize("format", ["npy", "npz", "tfrecord", "tfrecord-raw"])
def test_progress_rises_to_the_end(format):
    shares = []
    fl.files.check(SAMPLES[format].content, progress=shares.append)
    assert shares == sorted(set(shares))
    assert shares[-1] == pytest.approx(1)


@pytest.mark.memory
@pytest.mark.parametrize("kind", ["fvecs", "gzip", "npz", "tfrecord"])
def test_memory_is_bounded(tmp_path, monkeypatch, kind):
    # Each thread holds a chunk, so the bound would otherwise depend on the machine.
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4096")
    count, row = 100_000, struct.pack("<i", 250) + bytes(1000)
    path = tmp_path / "large.fvecs"
    if kind == "npz":
        path.write_bytes(hm.npz({"x": np.zeros((count, 1000), "u1")}, zipfile.ZIP_DEFLATED))
    elif kind == "tfrecord":
        path.write_bytes(tfr.frame(tfr.example(x=tfr.strings(row))) * count)
    else:
        path.write_bytes(gzip.compress(row * count, 1) if kind == "gzip" else row * count)
    report, peak = hm.peak_memory(lambda: fl.verify(path))
    assert report == fl.Report(count, [])
    assert peak < 24 << 20

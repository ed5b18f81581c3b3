"""Braces, `name@N`, wildcards, folders and numbered shards."""

import glob
import gzip
import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from handmade import FORMATS, assert_same, join, npy, sample

import fastload as fl
from fastload import files
from fastload._cli import main
from fastload._storage import families, names
from fastload._storage.find import Folder, find_sources

pytestmark = pytest.mark.filterwarnings("error")
MEGATRON = b"MMIDIDX\0\0" + bytes(25)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*paths, content=None):
    """Each file holds its own place among the arguments."""
    for number, path in enumerate(map(Path, paths)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(npy([number]) if content is None else content)


def found(source):
    return [Path(path).as_posix() for path in files.find(source)]


def link(name, target):
    try:
        os.symlink(target, name, target_is_directory=True)
    except OSError:
        pytest.skip("links can't be made here")
    if not os.path.islink(name):
        pytest.skip("Wine reports success, but makes no link")


def shards(numbers, count, stem="d/train"):
    return [f"{stem}-{k:05}-of-{count:05}" for k in numbers]


@pytest.mark.parametrize(
    ("pattern", "want"),
    [
        ("a{008..011}", "a008 a009 a010 a011"),
        ("{9..10}", "9 10"),
        ("{0..10..5}", "0 5 10"),
        ("{02..0}", "02 01 00"),
        ("{b,a}{1,2}", "b1 b2 a1 a2"),
        ("x{,.gz}", "x x.gz"),
        ("{a{1..2},b}/*", "a1/* a2/* b/*"),
        ("{a}{}{1..}", "{a}{}{1..}"),
        ("{x{1,2}}", "{x1} {x2}"),
        ("a,b}{c,d", "a,b}{c,d"),
        ("t@2", "t-00000-of-00002 t-00001-of-00002"),
        ("{a,b}.rec@1.gz", "a.rec-00000-of-00001.gz b.rec-00000-of-00001.gz"),
        ("v@2/a", "v@2/a"),
        ("icon@2x.png", "icon@2x.png"),
        ("t@0", "t@0"),
    ],
)
def test_pattern_expands_in_the_order_written(pattern, want):
    assert names.expand(pattern) == want.split()


@pytest.mark.parametrize("pattern", ["{0..99999999999}", "a@99999999999", "{0..9999}{0..9999}"])
def test_pattern_of_too_many_names_is_refused(pattern):
    with pytest.raises(ValueError, match="more than 1,000,000 names"):
        fl.load(pattern)


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_takes_every_spelling(format):
    parts = [sample(format, count, seed=count) for count in (5, 11)]
    for path, part in zip(shards(range(2), 2), parts, strict=True):
        make(path, content=part.content)
    make("d/README.md", content=b"text")
    for source in ("d", "d/*", "d/train@2", "d/train-{00000..00001}-of-00002"):
        assert_same(fl.load(source, format=format), join([part.data for part in parts]))


@pytest.mark.parametrize(
    ("pattern", "missing"), [("{a,b}.npy", "b.npy"), ("{a,b}*", "b*"), ("t@2", "t-00001-of-00002")]
)
def test_every_expanded_name_must_exist(pattern, missing):
    make("a.npy", "t-00000-of-00002")
    with pytest.raises(FileNotFoundError) as caught:
        fl.open(pattern)
    assert caught.value.filename == missing


def test_list_in_braces_may_be_longer_than_a_file_name():
    stems = [f"{k:020}" for k in range(30)]
    make(*stems)
    assert fl.load("{" + ",".join(stems) + "}").tolist() == list(range(30))


def test_existing_names_win_over_the_patterns_they_spell():
    make("{a,b}", "a", "b", "t@1", "t-00000-of-00001", "x{1,2}/a", "x{1,2}/b", "x1/a", "y@2.npy")
    assert fl.load(["{a,b}", "t@1", "x{1,2}/{b,a}", "*@2.npy"]).tolist() == [0, 3, 6, 5, 8]


@pytest.mark.parametrize("pattern", ["p/run[2]/*.npy", "*/run[2]/a.npy", "**/run[2]/*", "p/run[2]"])
def test_brackets_in_an_existing_folder_are_literal(pattern):
    make("p/run2/a.npy", "p/run[2]/a.npy")
    assert fl.load(pattern).tolist() == [1]


def test_brackets_are_a_wildcard_where_there_is_no_such_folder():
    make("run2/a.npy")
    assert found("run[2]/*.npy") == ["run2/a.npy"]


@pytest.mark.parametrize(
    "pattern", ["**", "**/*.npy", "*/*/?.npy", "a/**/[!x].npy", ".*/*", "a/../*.npy", "*/.h*"]
)
def test_wildcards_match_what_the_standard_library_does(pattern):
    make("x.npy", "a/x.npy", "a/y.npy", "a/b/y.npy", "a/.h.npy", ".c/z.npy", "a/d.npy/e")
    want = [path for path in glob.glob(pattern, recursive=True) if os.path.isfile(path)]
    assert files.find(pattern) == sorted(want) != []


@pytest.mark.parametrize("pattern", ["**/*.npy", "**/**/*.npy", "{d,d/*,alias/p*}", "d"])
def test_pattern_gives_each_file_once(pattern):
    make("d/p1.npy", "d/p2.npy")
    link("alias", "d")
    link("d/loop", "..")
    link("d/latest.npy", "p2.npy")
    os.link("d/p1.npy", "d/p3.npy")
    assert fl.load(pattern).tolist() == [0, 1]


def test_list_may_repeat_a_file():
    make("a.npy")
    assert fl.load(["a.npy", "a.npy"]).tolist() == [0, 0]


def test_broken_link_is_not_skipped():
    make("d/a.npy")
    link("d/b.npy", "gone.npy")
    with pytest.raises(FileNotFoundError, match=r"b\.npy"):
        fl.load("d")


@pytest.mark.parametrize("source", ["d", "d/", "d/*", Path("d")])
def test_side_files_and_subfolders_are_left_out(source):
    make("d/license_10.npy", "d/license_2.npy", "d/license_1.npy", "d/sub/a.npy")
    side = "_SUCCESS .part-2.crc ._x Thumbs.db README readme.html LICENSE-MIT info.json a.txt"
    side += " SHA256SUMS a.npy.md5 b.zip.part b.zip.crdownload license_2.npy.index"
    make(*(f"d/{name}" for name in side.split()), content=b"text")
    assert fl.load(source).tolist() == [2, 1, 0]


def test_file_in_no_known_format_is_left_out_of_a_folder_but_not_of_a_star():
    make("d/a.npy")
    make("d/notes.doc", content=b"some text")
    assert fl.load("d").tolist() == [0]
    with pytest.raises(fl.FormatError, match=r"notes\.doc"):
        fl.load("d/*")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="named pipes by path are POSIX only")
def test_pipe_in_a_folder_is_refused_and_not_waited_for():
    make("d/a.npy")
    os.mkfifo("d/b")
    with pytest.raises(fl.FormatError, match="pipe"):
        fl.load("d")


def test_folder_without_data_is_not_found():
    make("d/README.md", "d/.git/a.npy")
    with pytest.raises(FileNotFoundError, match="no data files"):
        fl.load("d")


def test_folder_of_subfolders_is_one_source(tmp_path):
    make("d/cat/a.jpg", "d/labels.txt")
    [folder] = find_sources("d")
    assert (type(folder), folder.path, Path(folder.location)) == (Folder, "d", tmp_path / "d")
    with pytest.raises(IsADirectoryError, match=r"\*\*"):
        folder.peek(1)


@pytest.mark.parametrize("source", ["d", "d/*", "d/web*", "d/web"])
def test_megatron_pair_goes_by_its_index(source):
    make("d/web.bin", "d/web.idx", content=MEGATRON)
    assert found(source) == ["d/web.idx"]


def test_other_pairs_go_by_their_data_and_idx_arrays_are_data():
    make("d/a.rec", "d/a.idx", "d/a.lst", "d/b.bin", "d/b.idx", "d/c.tfrecord", "d/c.tfrecord.idx")
    assert found("d/*") == ["d/a.rec", "d/b.bin", "d/b.idx", "d/c.tfrecord"]


def test_checkpoint_goes_by_its_index():
    make("d/model.safetensors.index.json", "d/model-00001-of-00002.safetensors", "d/spm.model")
    assert found("d") == ["d/model.safetensors.index.json"]
    make("d/ema.safetensors.index.json")
    with pytest.raises(ValueError, match=r"2 checkpoints.*ema.*model"):
        fl.load("d")


@pytest.mark.parametrize(
    ("paths", "patterns"),
    [
        (shards([0, 1], 2) + shards([0], 1, "d/test"), ["train-*-of-*", "test-*-of-*"]),
        (["d/train-0.npy", "d/train-1.npy", "d/val-0.npy"], ["train-*.npy", "val-*.npy"]),
    ],
)
def test_folder_of_several_families_lists_a_pattern_for_each(paths, patterns):
    make(*paths)
    with pytest.raises(ValueError, match="2 sets of shards") as caught:
        fl.open("d")
    assert all(pattern in str(caught.value) for pattern in patterns)
    assert [fl.load(f"d/{pattern}").tolist() for pattern in patterns] == [[0, 1], [2]]
    assert len(fl.load("d/*")) == 3


@pytest.mark.parametrize("source", ["d", "d/*", "d/train-*", "*/train-?????-of-00004"])
@pytest.mark.parametrize(
    ("present", "gap"), [((0, 1, 3), 2), ((0, 1, 2), 3), ((2, 3, 4), 1), ((1, 2, 3), 0)]
)
def test_missing_shard_is_an_error_that_names_it(source, present, gap):
    make(*shards(present, 4))
    named = f"shards: train-0000{gap}-of-00004"
    for read in fl.load, fl.open:
        with pytest.raises(fl.FormatError, match=named):
            read(source)
        with pytest.warns(fl.DataLossWarning, match=named) as caught:
            assert len(read(source, on_error="skip")) == 3
        assert [each.filename for each in caught] == [__file__]
    report = fl.verify(source)
    assert (report.records, [named in str(each) for each in report.problems]) == (3, [True])


@pytest.mark.parametrize("source", ["d", "d/train-*"])
def test_leftovers_of_another_count_are_an_error_that_names_them(source):
    make(*shards(range(4), 4), *shards([2], 3))
    with pytest.raises(fl.FormatError, match="train-00002-of-00003"):
        fl.load(source)
    with pytest.warns(fl.DataLossWarning, match="train-00002-of-00003"):
        assert len(fl.load(source, on_error="skip")) == 5


@pytest.mark.parametrize(
    "source", ["d/train-0000[01]-*", "d/train-00000-*", "d/*-{00000,00003}-*", shards([0, 3], 4)]
)
def test_picking_some_shards_says_nothing(source):
    make(*shards([0, 1, 3], 4), *shards([0], 3))
    with warnings.catch_warnings(action="error"):
        assert len(fl.load(source)) in (2, 3)


def test_whole_families_have_no_problems():
    hashed = [f"c/t-{k}-of-2-{k}abcdef0123.npy" for k in (0, 1)]
    spread = [*shards([0], 2, "disk0/u"), *shards([1], 2, "disk1/u")]
    whole = [*shards([0, 1], 2, "a/t"), *shards([1, 2, 3], 3, "b/t"), *hashed, *spread]
    assert families.shard_problems(whole) == []
    assert len(families.shard_problems(whole[1:])) == len(families.shard_problems(whole[:-1])) == 1


def test_huge_count_gives_a_short_message():
    [problem] = families.shard_problems(["t-0-of-999999999999"])
    assert problem.endswith("t-8-of-999999999999 and 999,999,999,990 more.")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("empty", [0, 1, 2])
def test_spark_folder_with_an_empty_part(pack, empty):
    fl.save("one.tfrecord", {"x": [1, 2]})
    for k in range(3):
        content = b"" if k == empty else Path("one.tfrecord").read_bytes()
        make(f"d/part-r-0000{k}", content=pack(content))
    make("d/_SUCCESS", "d/.part-r-00000.crc", "d/_temporary/0/part-r-00000", content=b"crc")
    assert fl.load("d")["x"].tolist() == fl.open("d/**")[:]["x"].tolist() == [1, 2, 1, 2]
    assert fl.verify("d").ok and main(["verify", "d"]) == 0


@pytest.mark.parametrize("empty", [np.zeros((0, 2), "i4"), np.array([])])
@pytest.mark.parametrize("name", ["d/0.npy", "d/2.npy"])
def test_npy_shard_without_records_need_not_agree(empty, name):
    make("d/1.npy", content=npy(want := np.ones((3, 2), "i4")))
    make(name, content=npy(empty))
    assert_same(fl.load("d"), want)
    assert_same(fl.open("d")[:], want)


def test_file_of_no_bytes_is_valid_only_where_there_is_no_header():
    make("a.fvecs", "a.npy", content=b"")
    fl.save("b.fvecs", np.ones((1, 2)))
    make("b.npy")
    assert fl.load("*.fvecs").tolist() == [[1, 1]]
    for source in ("*.npy", ["a.fvecs", "a.fvecs"]):
        with pytest.raises(fl.FormatError, match="empty"):
            fl.load(source)


def test_command_line_takes_the_same_sources(capsys):
    make(*shards([0, 1], 2), *shards([0], 2, "gap/t"), "d/_SUCCESS")
    assert main(["convert", "d/train@2", "d", "d/train-0000{1,0}-of-00002", "out.npy"]) == 0
    assert np.load("out.npy").tolist() == [0, 1, 0, 1, 1, 0]
    assert main(["info", "gap"]) == main(["verify", "gap"]) == 1
    said = capsys.readouterr()
    assert "t-00001-of-00002" in said.err and "t-00000-of-00002: ok" in said.out
    assert main(["convert", "gap", "some.npy"]) == 1 and not os.path.exists("some.npy")


def test_command_line_checks_each_file_of_a_folder_that_is_several_datasets(capsys):
    make("d/train.npy", "d/val.npy")
    assert main(["verify", "d"]) == 0
    assert capsys.readouterr().out.count(": ok") == 2
    assert main(["convert", "d", "both.npy"]) != 0

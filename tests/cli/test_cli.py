import gzip
import io
import json
import os
import struct
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import handmade as hm
import numpy as np
import pytest
import tfrecords as tfr

import fastload as fl
from fastload import _cli
from fastload._api import convert
from fastload._formats.readers import sizes as info

COMMANDS = ["info", "verify", "convert", "show"]
PROGRAM = [sys.executable, "-m", "fastload"]
ESCAPE = "\x1b[31m"


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def assert_failed(self, status, *words):
        __tracebackhide__ = True
        assert (self.status, self.err.count("\n")) == (status, 1), self
        hm.assert_mentions(self.err, "fastload: ", *words)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    return lambda *words: Result(_cli.main(list(map(str, words))), *capsys.readouterr())


@pytest.fixture
def facts(run):
    def facts(*words):
        result = run("info", "--json", *words)
        assert result.status == 0, result
        return json.loads(result.out)[0]

    return facts


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(info, "SMALL", 0)
    monkeypatch.setattr(info, "SMALL_COMPRESSED", 0)


def put(name, content):
    return hm.write(Path(name), content)


def cells(result):
    assert result.status == 0, result
    return [line.split() for line in result.out.splitlines()]


def unequal():
    return {"long": np.arange(50), "wide": hm.noise((3, 2), "f4"), "scalar": np.array(2.5)}


# Every command


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)])
def test_help_has_examples(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        _cli.main([*command, "--help"])
    assert "examples:\n  fastload " in capsys.readouterr().out


@pytest.mark.parametrize(
    "line", ["", "frob", "info", "info x --format csv", "convert x", "show x -n 0", "show x -n -1"]
)
def test_wrong_usage_is_one_line(run, line):
    run(*line.split()).assert_failed(2, "--help")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("name", ["absent.npy", "absent-*", "."])
def test_missing_file_is_a_usage_error(run, command, name):
    run(command, name, *["out.npy"] * (command == "convert")).assert_failed(2, name)


@pytest.mark.parametrize("command", ["info", "convert", "show"])
def test_bad_data_is_one_line_with_advice_for_a_shell(run, command):
    put("cut.npy", hm.sample("npy").content[:-1])
    result = run(command, "cut.npy", *["out.npy"] * (command == "convert"))
    result.assert_failed(1, "cut.npy", "truncated", "--skip-damaged")
    assert os.listdir() == ["cut.npy"]


def test_control_characters_from_files_are_escaped(run):
    name = "a\u202e.tfrecord" if os.name == "nt" else f"a{ESCAPE}\n.tfrecord"
    put(
        name,
        tfr.tfrecord([tfr.example(**{ESCAPE: tfr.strings(ESCAPE.encode()), "b": tfr.ints(1)})]),
    )
    results = [run(command, name) for command in ("info", "verify", "show")]
    results += [run("info", "--json", name), run("convert", name, "out.npy"), run(ESCAPE)]
    for result in results:
        assert all(line.isprintable() for line in (result.out + result.err).split("\n")), result
    assert results[2].out.count(r"\x1b[31m") == 2


def test_interrupt_is_quiet(run, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(fl.files, "check", interrupted)
    assert run("verify", put("a.npy", hm.npy([1]))) == (130, "", "")


@pytest.mark.parametrize("command", ["info", "verify", "show"])
def test_module_reads_standard_input(command):
    content = gzip.compress(tfr.tfrecord(tfr.numbered(range(3))))
    done = subprocess.run([*PROGRAM, command, "-"], input=content, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (b"3 records" if command == "verify" else b"tokens") in done.stdout


def test_closed_pipe_is_quiet(tmp_path):
    path = hm.write(tmp_path / "a.npy", hm.npy(np.arange(50_000)))
    command = [*PROGRAM, "show", path, "-n", "50000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 141)


def test_name_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    path = hm.write(tmp_path / "a.npz", hm.npz({"\u732b": [1]}))
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert rb"\u732b" in subprocess.check_output([*PROGRAM, "info", path], env=env)


# info


@pytest.mark.parametrize("format", hm.FORMATS)
def test_info_names_the_format_and_the_fields(facts, format):
    name, content, data = hm.sample(format)
    found = facts(put(name, content))
    assert (found["format"], found["records"], found["exact"]) == (format, 12, True)
    columns = data if isinstance(data, dict) else {None: data}
    assert {f["name"]: (f["dtype"], (f["records"], *f["shape"])) for f in found["fields"]} == {
        name: (str(column.dtype), column.shape) for name, column in columns.items()
    }


def test_info_as_text(run):
    content = gzip.compress(tfr.tfrecord(tfr.numbered(range(5))))
    assert cells(run("info", put("a.gz", content))) == [
        ["a.gz"],
        ["format", "tfrecord"],
        ["compression", "gzip"],
        ["size", str(len(content)), "bytes"],
        ["records", "5"],
        ["fields"],
        ["id", "int64", "(5,)"],
        ["name", "bytes", "(5,)"],
        ["tokens", "int64", "(5,", "*)"],
    ]


def test_info_of_unequal_members_and_rank_0(run, facts):
    lines = cells(run("info", put("a.npz", hm.npz(unequal()))))
    assert ["records", "differ", "by", "field"] in lines
    assert [line[2:] for line in lines[-3:]] == [["(50,)"], ["(3,", "2)"], ["()"]]
    assert facts(put("a.npy", hm.npy(1.5)))["fields"][0]["rank"] == 0


def test_info_lists_a_member_that_it_cannot_read(run):
    result = run("info", "--json", put("a.npz", hm.npz({"x": [1], "y": [None]})))
    first, second = json.loads(result.out)[0]["fields"]
    assert (result.status, "error" in first, "error" in second) == (1, False, True)


def test_info_expands_globs_and_goes_on_after_a_failure(run):
    for k in (10, 2):
        put(f"{k}.npy", hm.npy([k]))
    put("3.npy", b"junk")
    result = run("info", "--json", "*.npy")
    result.assert_failed(1, "3.npy")
    assert [each["path"] for each in json.loads(result.out)] == ["2.npy", "10.npy"]


@pytest.mark.usefixtures("all_large")
def test_info_reads_no_records_of_a_large_plain_file(run, facts):
    content = hm.flip(hm.vecs(np.zeros((9000, 4), "f4")), 20 * 4321)
    assert facts(put("a.fvecs", content))["records"] == 9000
    run("info", put("b.fvecs", content[:-1])).assert_failed(1, "spare bytes")


@pytest.mark.usefixtures("all_large")
def test_info_says_when_it_sampled_and_uses_the_index_once_there_is_one(run, facts):
    frame = tfr.frame(tfr.example(x=tfr.strings(bytes(1000))))
    put("a.tfrecord", frame * 9000 + tfr.frame(tfr.example(late=tfr.ints(1))))
    sampled = facts("a.tfrecord")
    assert (sampled["exact"], sampled["records"], len(sampled["fields"])) == (False, None, 1)
    assert sampled["sampled_records"] < sampled["estimated_records"] == 9000
    hm.assert_mentions(run("info", "a.tfrecord").out, "about 9,000", "sample", "--exact")
    exact = facts("a.tfrecord", "--exact")
    assert (exact["exact"], exact["records"], len(exact["fields"])) == (True, 9001, 2)
    assert facts("a.tfrecord") == exact


@pytest.mark.usefixtures("all_large")
def test_info_unpacks_a_large_file_only_when_asked(run, facts):
    put("a.fvecs.gz", gzip.compress(hm.vecs(np.zeros((9000, 100), "f4"))))
    assert "--exact" in run("info", "a.fvecs.gz").out
    assert facts("a.fvecs.gz", "--exact")["records"] == 9000


# verify


def test_verify_lists_every_problem_with_its_place(run):
    payloads = tfr.numbered(range(6))
    starts = tfr.starts(payloads)
    put("a.tfrecord", tfr.flipped(tfr.tfrecord(payloads), starts[1] + 14, starts[4] + 14))
    put("b.tfrecord", tfr.tfrecord(payloads))
    status, out, err = run("verify", "*.tfrecord")
    assert (status, err) == (1, "")
    assert [line.split(": ")[:2] for line in out.splitlines()] == [
        ["a.tfrecord", f"record 1 at byte {starts[1]}"],
        ["a.tfrecord", f"record 4 at byte {starts[4]}"],
        ["a.tfrecord", "FAILED, 4 good records"],
        ["b.tfrecord", "ok, 6 records"],
    ]


def test_verify_draws_a_bar_only_on_a_terminal_and_needs_no_tqdm(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    assert run("verify", put("a.npy", hm.npy([1]))) == (0, "a.npy: ok, 1 record\n", "")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    drawn, erased = filter(None, run("verify", "a.npy").err.split("\r"))
    assert drawn.endswith("#] 100% a.npy")
    assert erased == " " * len(drawn)


# convert


@pytest.mark.parametrize("format", hm.WRITABLE)
def test_convert_through_npz_and_back(run, monkeypatch, format):
    monkeypatch.setattr(convert, "BATCH_SIZE", 100)
    name, content, data = hm.sample(format)
    assert run("convert", put(name, content), "middle.npz").status == 0
    assert run("convert", "middle.npz", "end", "--to", format).status == 0
    hm.assert_same(fl.load("end", format=format), data)


def test_convert_joins_and_compresses(run):
    put("1.npy", hm.npy([1, 2]))
    put("2.npy", gzip.compress(hm.npy([3])))
    assert run("convert", "*.npy", "all.npy.gz") == (0, "all.npy.gz: wrote 3 records as npy\n", "")
    with gzip.open("all.npy.gz") as file:
        assert np.load(file).tolist() == [1, 2, 3]


def test_convert_replaces_only_with_force(run):
    put("a.npy", hm.npy([1]))
    old = put("b.npy", b"precious")
    run("convert", "a.npy", old).assert_failed(2, "--force")
    assert old.read_bytes() == b"precious"
    assert run("convert", "a.npy", old, "--force").status == 0
    assert run("convert", old, old, old, "--force").status == 0
    assert np.load(old).tolist() == [1, 1]


def test_convert_chooses_fields(run):
    tfr.write(Path("a.tfrecord"), tfr.numbered(range(5)))
    run("convert", "a.tfrecord", "b.npy").assert_failed(2, "--fields", "tokens")
    run("convert", "a.tfrecord", "b.npy", "--fields", "nope").assert_failed(2, "--fields", "nope")
    run("convert", "a.tfrecord", "b.npz").assert_failed(2, "varies in length")
    assert run("convert", "a.tfrecord", "b.npy", "--fields", "id").status == 0
    assert np.load("b.npy").tolist() == [0, 1, 2, 3, 4]
    assert run("convert", "a.tfrecord", "b.tfrecord", "--fields", "tokens,name").status == 0
    want = tfr.numbered_columns(range(5))
    assert tfr.as_lists(fl.load("b.tfrecord")) == {key: want[key] for key in ("name", "tokens")}


def test_convert_names_columns(run):
    put("split=test/x.npy", hm.npy([1, 2]))
    put("y.npy", hm.npy([3, 4]))
    run("convert", "split=test/x.npy", "a.tfrecord").assert_failed(2, "NAME=FILE")
    run("convert", "split=test/x.npy", "y=y.npy", "a.tfrecord").assert_failed(2, "or none")
    assert run("convert", "x=split=test/x.npy", "y=y.npy", "a.tfrecord").status == 0
    assert tfr.as_lists(fl.load("a.tfrecord")) == {"x": [1, 2], "y": [3, 4]}


@pytest.mark.parametrize("batch_size", [48, 1 << 20])
def test_convert_keeps_unequal_members_and_rank_0(run, monkeypatch, batch_size):
    monkeypatch.setattr(convert, "BATCH_SIZE", batch_size)
    members = unequal() | {"empty": np.zeros((0, 2))}
    assert run("convert", put("a.npz", hm.npz(members)), "b.npz").status == 0
    with np.load("b.npz") as written:
        hm.assert_same(dict(written), members)
    run("convert", "a.npz", "b.tfrecord").assert_failed(2, "differ in length")
    for name in members:
        assert run("convert", "a.npz", f"{name}.npy", "--fields", name).status == 0
        hm.assert_same(np.load(f"{name}.npy"), members[name])


def test_convert_copies_tfrecord_payloads_unchanged(run):
    content = tfr.tfrecord([tfr.example(a=tfr.ints(1, packed=False)), tfr.example(b=tfr.ints(2))])
    assert run("convert", put("a.gz", gzip.compress(content)), "b.tfrecord").status == 0
    assert Path("b.tfrecord").read_bytes() == content


def test_convert_needs_a_format_for_the_destination(run):
    run("convert", put("a.npy", hm.npy([1])), "b.bin").assert_failed(2, "--to", "fbin")


def test_convert_notices_a_bad_checksum_at_the_very_end(run):
    put("a.npy.gz", hm.flip(gzip.compress(hm.npy(np.zeros(5 << 20, "u1"))), -6))
    run("convert", "a.npy.gz", "b.npy").assert_failed(1, "damaged")
    assert os.listdir() == ["a.npy.gz"]


@pytest.mark.parametrize("format", ["tfrecord", "fvecs"])
def test_convert_can_skip_damage(run, format):
    whole = (
        hm.sample(format).content if format == "fvecs" else tfr.tfrecord(tfr.numbered(range(12)))
    )
    result = run("convert", put(f"a.{format}", whole[:-1]), f"b.{format}", "--skip-damaged")
    assert (result.status, result.err.count("skipped 1 damaged")) == (0, 1)
    assert "on_error" not in result.err
    assert fl.verify(f"b.{format}") == fl.Report(11, [])


@pytest.mark.memory
@pytest.mark.parametrize("destination", ["b.npy", "b.npz"])
def test_convert_has_bounded_memory(run, destination):
    put("a.fvecs.gz", gzip.compress((struct.pack("<i", 250) + bytes(1000)) * 100_000, 1))
    result, peak = hm.peak_memory(lambda: run("convert", "a.fvecs.gz", destination))
    assert "100,000 records" in result.out
    assert peak < 40 << 20


# show


@pytest.mark.parametrize("format", hm.FORMATS)
def test_show_prints_ten_records(run, format):
    lines = cells(run("show", put(*hm.sample(format)[:2])))
    assert [line[0] for line in lines] == ["#", *map(str, range(10))]


def test_show_spells_each_kind_of_value(run):
    tfr.write(Path("a.tfrecord"), tfr.numbered(range(9)))
    assert run("show", "a.tfrecord", "-n", 3).out.splitlines() == [
        "#  id  name  tokens",
        '0  0   "r0"  []',
        '1  1   "r1"  [0]',
        '2  2   "r2"  [0 1]',
    ]
    features = {
        "a": tfr.strings(b"\xff\xfe"),
        "b": tfr.floats(*[0.5] * 99),
        "c": tfr.strings(b"", b"x"),
    }
    tfr.write(Path("b.tfrecord"), [tfr.example(**features)])
    hm.assert_mentions(run("show", "b.tfrecord").out, "<2 bytes>", "[0.5 0.5", "(99)", '["" "x"]')


def test_show_of_unequal_members_rank_0_and_nothing(run):
    lines = cells(run("show", put("a.npz", hm.npz(unequal())), "--fields", "long,scalar", "-n", 2))
    assert lines == [["#", "long", "scalar"], ["0", "0", "2.5"], ["1", "1"]]
    assert cells(run("show", put("a.tfrecord", b""))) == [["#", "(array)"]]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_show_does_not_reach_damage_at_the_end(run, pack):
    put("a.tfrecord", pack(tfr.frame(tfr.example(x=tfr.strings(bytes(1000)))) * 9000)[:-5])
    put("a.npy", gzip.compress(hm.npy(np.zeros(9 << 20, "u1")))[:-5])
    assert len(cells(run("show", "a.tfrecord"))) == len(cells(run("show", "a.npy"))) == 11


@pytest.fixture
def pillow():
    return pytest.importorskip("PIL.Image")


@pytest.fixture
def picture(run, pillow):
    def picture(*words):
        result = run("show", *words, "--png", "out.png")
        assert result.status == 0, result
        with pillow.open("out.png") as image:
            return np.array(image)

    return picture


def first_tile(sheet):
    """Images of 32 by 32 are drawn three times as large, inside a margin of 12."""
    return sheet[12:108:3, 12:108:3]


COLOUR = hm.noise((3, 32, 32, 3))
GREY = COLOUR[..., :1]


@pytest.mark.parametrize(
    ("stored", "pixels"),
    [
        pytest.param(COLOUR, COLOUR, id="HWC"),
        pytest.param(COLOUR.transpose(0, 3, 1, 2), COLOUR, id="CHW"),
        pytest.param(COLOUR.transpose(0, 3, 1, 2).reshape(3, -1), COLOUR, id="flat colour"),
        pytest.param(GREY[..., 0], GREY, id="HW"),
        pytest.param(GREY.transpose(0, 3, 1, 2), GREY, id="1HW"),
        pytest.param(GREY.reshape(3, -1).astype("i8"), GREY, id="flat"),
        pytest.param(COLOUR / 255, COLOUR, id="unit floats"),
        pytest.param((COLOUR - 120.0) / 60, COLOUR, id="normalised floats"),
    ],
)
def test_png_has_the_pixels(picture, stored, pixels):
    assert (first_tile(picture(put("a.npy", hm.npy(stored)))) == pixels[0]).all()


@pytest.mark.parametrize("encoding", ["PNG", "JPEG", "raw"])
def test_png_from_a_bytes_column(picture, pillow, encoding):
    ramp, file = np.tile(np.arange(0, 256, 8, dtype="u1"), (32, 1)), io.BytesIO()
    if encoding != "raw":
        pillow.fromarray(ramp).save(file, encoding)
    image = tfr.strings(file.getvalue() or ramp.tobytes())
    tfr.write(Path("a.tfrecord"), [tfr.example(id=tfr.strings(b"x"), pixels=image)])
    np.testing.assert_allclose(first_tile(picture("a.tfrecord"))[..., 0], ramp, atol=3)


def test_labels_come_from_a_field_or_a_file(run, picture):
    put("x.npy", hm.npy(COLOUR))
    labelled = picture(put("a.npz", hm.npz({"x": COLOUR, "label": [7, 2, 1]})))
    assert (labelled == picture("x.npy", "--labels", put("y.npy", hm.npy([7, 2, 1, 0])))).all()
    assert (labelled != picture("x.npy")).any()
    run("show", "x.npy", "--labels", put("y.npy", hm.npy([7]))).assert_failed(2, "too few")


@pytest.mark.usefixtures("pillow")
def test_png_refusals(run):
    vectors = put("a.npy", hm.npy(np.zeros((3, 5))))
    run("show", vectors, "--png", "out.png").assert_failed(2, "looks like images")
    run("show", vectors, "--png", vectors).assert_failed(2, "won't be replaced")
    tfr.write(Path("a.tfrecord"), [tfr.example(image=tfr.strings(b"\xff\xd8\xff cut"))])
    run("show", "a.tfrecord", "--png", "out.png").assert_failed(1, "record 0")
    assert not Path("out.png").exists()


def test_png_without_pillow_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "PIL", None)
    monkeypatch.delitem(sys.modules, "fastload._cli.grid", raising=False)
    monkeypatch.delattr(_cli, "grid", raising=False)
    result = run("show", put("a.npy", hm.npy(COLOUR)), "--png", "out.png")
    result.assert_failed(2, "pip install pillow")


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tar", "a.npz"])
def test_head_of_no_records_is_empty(tmp_path, name):
    fl.save(tmp_path / name, {"cls": np.arange(3)})
    assert fl.files.head(tmp_path / name, 0)["cls"].tolist() == []
    with pytest.raises(ValueError, match="count must be an integer of at least 0"):
        fl.files.head(tmp_path / name, -1)

"""Loading, saving and inspecting safetensors files and sharded checkpoints."""

import gzip
import io
import json
import pickle
import threading
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from checkpoints import assert_equal, packed, sharded, values

import fastload as fl
from fastload._cli import main
from fastload._weights import tasks as tensors

FIRST = {"odd": values(3, dtype="u1"), "w": values(90, 100), "step": np.array(7), "e": values(0, 4)}
SECOND = {"b": values(5, dtype="f2"), "mask": values(2, 2) > 90, "v": values(4, 3, 2, dtype="f8")}
ALL = FIRST | SECOND


@pytest.fixture
def index(tmp_path):
    return sharded(tmp_path, FIRST, SECOND)


def test_every_kind_of_source_gives_the_tensors(index, tmp_path):
    data = packed(ALL)
    (tmp_path / "unnamed").write_bytes(data)
    shards = [packed(FIRST), tmp_path / "model-1.safetensors"]
    glob, streams = tmp_path / "*.safetensors", [gzip.compress(data, 1), io.BytesIO(data)]
    for source in data, tmp_path / "unnamed", index, tmp_path, glob, shards, *streams:
        got = fl.load(source)
        assert_equal(got, ALL)
        assert all(a.flags.carray for a in got.values())
    assert fl.load(packed({})) == {}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("convert", [None, "f8"])
def test_tensors_are_right_however_tasks_cut_them(tmp_path, monkeypatch, threads, convert):
    for name, size in ("LARGEST_TASK", 1001), ("SMALLEST_TASK", 1001), ("SHARED_READ", 333):
        monkeypatch.setattr(tensors, name, size)
    monkeypatch.setattr(tensors, "SMALL_TENSOR", 200)
    monkeypatch.setattr(tensors, "FEWEST_SHARING", 2)
    monkeypatch.setattr(tensors, "MOST_JOBS", 2)
    rng = np.random.default_rng(0)
    sizes, dtypes = rng.choice([0, 1, 7, 30, 900], 200), rng.choice(["u1", "f2", "f4", "f8"], 200)
    stored = {f"t{k}": rng.integers(200, size=sizes[k]).astype(dtypes[k]) for k in range(200)}
    names = [name for name in stored if rng.random() < 0.8][::-1]
    got = fl.load(sharded(tmp_path, stored), fields=names, convert=convert, threads=threads)
    assert list(got) == names
    cast = {n: stored[n].astype(convert) for n in names if convert and stored[n].dtype != "u1"}
    assert_equal(got, {name: stored[name] for name in names} | cast)


def test_large_out_is_cast_at_any_alignment():
    stored, memory = {"a": values(4 << 20), "b": values(1001)}, np.zeros((4 << 20) + 1003, "f2")
    got = fl.load(packed(stored), convert="f2", out={"a": memory[:-1003], "b": memory[-1002:-1]})
    assert_equal(got, {name: array.astype("f2") for name, array in stored.items()})
    assert memory[-1003] == memory[-1] == 0


def test_whole_tensors_get_no_table_and_share_routes(monkeypatch):
    from fastload._formats.safetensors import checkpoint
    from fastload._weights import checkpoints as weights

    made, item_route = [], weights.item_route
    monkeypatch.setattr(checkpoint, "FixedTable", None)
    monkeypatch.setattr(weights, "item_route", lambda *a: made.append(a) or item_route(*a))
    stored = {f"t{k}": np.full(k % 9, k, "f4") for k in range(300)}
    got = fl.load(packed(stored), convert="f8")
    assert_equal(got, {name: array.astype("f8") for name, array in stored.items()})
    assert len(made) == 1


def test_fields_opens_only_the_shards_that_it_needs(index, tmp_path):
    (tmp_path / "model-0.safetensors").unlink()
    assert_equal(fl.load(index, fields=["v", "b"]), {"v": ALL["v"], "b": ALL["b"]})
    assert np.array_equal(fl.load(index, fields="b"), ALL["b"])
    assert np.array_equal(fl.open(index, fields="v")[1], ALL["v"][1])
    with pytest.raises(fl.FormatError, match=r"model-0\.safetensors' is missing"):
        fl.load(index)
    with pytest.raises(ValueError, match="'x', which is no field"):
        fl.load(index, fields=["x"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version https://git-lfs.github.com/spec/v1\nsize 4\n", "git lfs pull"),
        ("<!DOCTYPE html><title>Log in</title>", "login page"),
        ("Entry not found", "download failed"),
    ],
)
def test_shard_that_was_never_downloaded_is_named_with_the_cause(index, tmp_path, text, cause):
    (tmp_path / "model-0.safetensors").write_text(text)
    with pytest.raises(fl.FormatError, match=rf"model-0\.safetensors.*{cause}"):
        fl.load(index)


def test_shard_whose_name_is_too_long_for_any_file_is_missing(index):
    index.write_text(json.dumps({"weight_map": {"w": "x" * 5000}}))
    with pytest.raises(fl.FormatError, match="is missing"):
        fl.load(index)
    assert not fl.verify(index).ok


def test_one_float_dtype_leaves_other_tensors_alone(index):
    floats = {name: a.astype("f2") for name, a in ALL.items() if a.dtype.kind == "f"}
    assert_equal(fl.load(index, convert="f2"), ALL | floats)
    assert_equal(fl.load(index, convert={"odd": "f4"}), ALL | {"odd": ALL["odd"].astype("f4")})
    assert fl.load(index, fields="odd", convert="f4").dtype == "f4"
    with pytest.raises(ValueError, match="must be a dict by field"):
        fl.load(index, convert="i8")


def test_channels_are_scaled_along_a_tensors_own_axis(index):
    got = fl.load(index, fields="v", convert=fl.Convert("f8", mean=[1, 2, 3], std=2))
    np.testing.assert_allclose(got, (ALL["v"] - [[1], [2], [3]]) / 2)


def test_value_that_fails_is_blamed_on_its_tensor():
    weight = np.zeros((50, 4), "f4")
    weight[31, 2] = np.nan
    with pytest.raises(fl.CheckError, match=r"record 31: this value of field 'w'") as caught:
        fl.load(packed({"a": weight[:3], "w": weight}), bounds=dict.fromkeys("aw", (0, 1)))
    assert caught.value.index == 126


def test_fields_chooses_which_tensors_of_out_are_filled(index):
    out = {"w": np.zeros((100, 90), "f4").T, "step": np.array(0), "b": np.zeros(10, "f2")[::-2]}
    got = fl.load(index, fields=list(out), out=out)
    assert_equal(out, {name: ALL[name] for name in out})
    assert got.keys() == out.keys() and all(got[name] is out[name] for name in out)
    out = {"b": np.zeros(5, "f2"), "step": np.array(0)}
    assert_equal(fl.load(index, fields=["b", "v"], out=out), {"b": ALL["b"], "v": ALL["v"]})
    assert out["step"] == 0 and out["b"].any()


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ({"typo": np.zeros(3)}, "'typo', which is no field"),
        ({"b": np.zeros(6, "f2")}, r"shape \(5,\)"),
        ({"b": np.zeros(5, "f4")}, "To cast, give the dtype as convert="),
        ({"b": np.broadcast_to(np.float16(0), 5)}, "read-only"),
    ],
)
def test_bad_out_is_refused_before_anything_is_written(index, extra, message):
    weight = np.zeros((90, 100), "f4")
    with pytest.raises(ValueError, match=message):
        fl.load(index, fields=["w", *extra], out={"w": weight} | extra)
    assert not weight.any()


def test_arrays_in_out_may_be_tied_or_interleaved_but_not_overlap():
    a, b, memory = values(4), values(4) + 1, np.zeros(8, "f4")
    source = packed({"a": a, "b": b})
    fl.load(source, out={"a": memory[::2], "b": memory[1::2]})
    assert np.array_equal(memory, np.stack([a, b], 1).ravel())
    out = {"part": memory[1:3], "a": memory[:4], "same": memory[:4]}
    got = fl.load(packed({"a": a}), out=out)
    assert_equal(got, {"a": a, "part": a[1:3], "same": a})
    assert_equal(fl.load(source, out={"a": memory[:4], "b": memory[:4]}), {"a": b, "b": b})
    with pytest.raises(ValueError, match="overlap"):
        fl.load(source, out={"a": memory[:4], "b": memory[3:7]})
    for partly_filled in memory[3:5], memory[1:3]:
        with pytest.raises(ValueError, match="'more', which is no field"):
            fl.load(source, out={"a": memory[::2], "more": partly_filled})
    own = bytearray(source)
    with pytest.raises(ValueError, match="memory that it is read from"):
        fl.load(own, fields=["a"], out={"a": np.frombuffer(own, "f4", 4)})


def test_folder_without_an_index_is_its_shards(index, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    index.unlink()
    assert_equal(fl.load(tmp_path), ALL)
    (tmp_path / "model-1.safetensors").write_bytes(b"")
    with pytest.raises(fl.FormatError, match="empty"):
        fl.load(tmp_path)


def test_bad_shard_is_refused_before_out_is_touched(index, tmp_path):
    (tmp_path / "model-1.safetensors").write_bytes(packed(SECOND)[:-1])
    out = {name: np.zeros_like(array) for name, array in ALL.items()}
    with pytest.raises(fl.FormatError, match=r"model-1\.safetensors.*cut short"):
        fl.load(index, out=out)
    assert not any(array.any() for array in out.values())
    assert [Path(each.path).name for each in fl.verify(index).problems] == ["model-1.safetensors"]


def test_shards_that_do_not_belong_together_are_refused(index, tmp_path):
    for other, message in (packed(FIRST), "also in"), (packed(ALL), "also in"):
        with pytest.raises(fl.FormatError, match=message):
            fl.load([packed(FIRST), other])
    np.save(tmp_path / "x.npy", np.ones(2))
    with pytest.raises(fl.FormatError, match=r"holds npy data, but .* holds safetensors"):
        fl.load([index, tmp_path / "x.npy"])
    with pytest.raises(fl.FormatError, match="given by its path"):
        fl.load(index.read_bytes())
    (tmp_path / "model-1.safetensors").write_bytes(packed(FIRST))
    with pytest.raises(fl.FormatError, match="has no tensor 'b'"):
        fl.load(index)
    (tmp_path / "folder").mkdir()
    for home, message in ("../model-0.safetensors", "in its folder"), ("folder", "regular file"):
        index.write_text(json.dumps({"weight_map": {"w": home}}))
        with pytest.raises(fl.FormatError, match=message):
            fl.load(index)


def test_limits_hold_before_memory_is_taken(index):
    with pytest.raises(fl.LimitError, match="max_bytes"):
        fl.load(index, max_bytes=1000)
    with pytest.raises(fl.LimitError, match="100,000,000"):
        fl.load((10**8 + 1).to_bytes(8, "little") + b'{"a":')


def test_dtype_of_less_than_a_byte_is_refused_only_when_selected():
    source = packed({"q": np.zeros(2, "u1"), "b": ALL["b"]}).replace(
        b'"U8", "shape": [2]', b'"F4", "shape": [4]'
    )
    assert np.array_equal(fl.load(source, fields="b"), ALL["b"])
    assert fl.files.describe(source)["parameters"] == 9
    with pytest.raises(fl.FormatError, match="'q' can't be read: F4"):
        fl.load(source)


def test_cut_or_flipped_file_gives_an_error_or_the_right_values():
    stored = {"a": values(2, 2), "b": values(3, dtype="u1")}
    data = packed(stored)
    for at in range(len(data)):
        with pytest.raises(fl.FormatError):
            fl.load(data[:at], format="safetensors")
    # Nothing vouches for the values or the names.
    for at in range(len(data) - 19):
        try:
            got = fl.load(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :], format="safetensors")
        except fl.FormatError:
            continue
        assert_equal(dict(zip("ab", got.values(), strict=True)), stored)


def test_fetched_source_is_read_concurrently_and_only_where_needed(fetched):
    stored = ALL | {"big": values(300, 300), "unwanted": values(200, 200), "last": values(9)}
    names = [name for name in stored if name != "unwanted"]
    source = fetched(packed(stored))
    source.company = threading.Event()
    assert_equal(fl.load(source, fields=names), {name: stored[name] for name in names})
    assert len(source.readers) > 1 and max(source.reads) <= source.largest_read
    assert sum(source.reads) <= sum(stored[name].nbytes for name in names) + 3 * 4096
    assert len(source.reads) < 14


@pytest.mark.memory
def test_fetched_source_fills_out_in_bounded_memory(fetched):
    weight = np.arange(12 << 20, dtype="f4")
    source, out = fetched(packed({"w": weight})), {"w": np.empty_like(weight)}
    source.data, source.largest_read, source.in_flight = memoryview(source.data), 64 << 20, 16
    tracemalloc.start()
    fl.load(source, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 << 20 and np.array_equal(out["w"], weight)


def test_open_treats_tensors_as_columns(tmp_path):
    columns = {"x": values(6, 2), "y": np.arange(6)}
    index = sharded(tmp_path, {"x": columns["x"]}, {"y": columns["y"]})
    with fl.open(index) as ds:
        want = {name: array[[4, 1]] for name, array in columns.items()}
        assert_equal(ds[[4, 1]], want)
        assert_equal(pickle.loads(pickle.dumps(ds))[[4, 1]], want)
    assert fl.open([packed(columns)] * 2)[4:8]["y"].tolist() == [4, 5, 0, 1]
    assert np.array_equal(fl.load([packed(columns)] * 2, stack=True)["x"], [columns["x"]] * 2)
    assert_equal(fl.load({"x": index}), {"x": columns["x"]})
    with pytest.raises(fl.FormatError, match="equal lengths"):
        fl.open(packed(SECOND))


def test_reference_package_reads_what_is_saved_and_the_reverse(tmp_path):
    reference, path = pytest.importorskip("safetensors.numpy"), tmp_path / "a.safetensors"
    fl.save(path, ALL | {"w": np.asfortranarray(ALL["w"].astype(">f4"))})
    assert_equal(reference.load_file(path), ALL)
    fl.save(path, ({"x": np.full((2, 3), k, ">i2")} for k in range(2)))
    assert reference.load_file(path)["x"][:, 0].tolist() == [0, 0, 1, 1]
    assert_equal(fl.load(reference.save(ALL)), ALL)
    for data, message in (np.ones(2), "named tensors"), ({"s": np.array(["a"])}, "no type"):
        with pytest.raises(ValueError, match=message):
            fl.save(path, data)


def test_saved_bytes_never_change(tmp_path):
    tensors = {"bias": np.array([1, 2, 3], "u1"), "weight": np.arange(6, dtype="f4").reshape(2, 3)}
    golden = Path(__file__).parents[1] / "golden" / "sample.safetensors"
    fl.save(tmp_path / golden.name, tensors)
    assert (tmp_path / golden.name).read_bytes() == golden.read_bytes()
    assert_equal(fl.load(golden), tensors)


def test_checkpoint_can_be_verified_and_converted(index, tmp_path):
    assert fl.verify(index).ok
    fl.files.convert(index, tmp_path / "whole.safetensors")
    assert_equal(fl.load(tmp_path / "whole.safetensors"), ALL)
    assert_equal(fl.files.head(index, 2, fields=["w"]), {"w": ALL["w"][:2]})


def test_info_lists_tensors_parameters_and_metadata(index, tmp_path, capsys):
    (tmp_path / "model-1.safetensors").write_bytes(packed(SECOND, {"note": "hi\x1b[2J"}))
    assert main(["info", str(index)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    wanted = {"shards 2", "parameters 9,037", r"note: hi\x1b[2J", "7 tensors"}
    assert wanted | {"w float32 (90, 100)", "step int64 ()"} <= set(lines)


def test_progress_counts_every_byte(index, capsys):
    pytest.importorskip("tqdm")
    fl.load(index, rows={"w": np.s_[:, :5]}, progress=True)
    assert "100%" in capsys.readouterr().err


@pytest.mark.usefixtures("without_ml_dtypes")
def test_bfloat16_array_needs_ml_dtypes_unless_it_is_converted():
    source = packed({"w": np.array([0x3F80, 0xC020], "u2")}, codes={"w": "BF16"})
    assert fl.load(source, convert="float32")["w"].tolist() == [1, -2.5]
    with pytest.raises(ImportError, match="pip install ml_dtypes"):
        fl.load(source)


def test_bfloat16_saved_by_numpy_can_be_viewed_as_such(tmp_path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    np.save(tmp_path / "a.npy", np.array([1, -2.5], bfloat16))
    assert fl.load(tmp_path / "a.npy").view(bfloat16).tolist() == [1, -2.5]

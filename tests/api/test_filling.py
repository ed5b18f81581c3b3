"""A checkpoint fills all of `out` and nothing is left over, or it is refused with the reason."""

import json
import random
from itertools import combinations

import numpy as np
import pytest
from checkpoints import assert_equal, packed, sharded, values

import fastload as fl

LAYERS = {f"layers.{k}.weight": values(3) + k for k in range(30)}


def zeros_for(names):
    return {name: np.zeros(3, "f4") for name in names}


def test_scale_of_a_quantised_weight_is_not_passed_over():
    source = packed({"weight": values(3, dtype="u1"), "weight_scale": values(1)})
    out = {"weight": np.zeros(3, "f4")}
    with pytest.raises(ValueError, match=r"lacks 1 of .*'weight_scale'.*fields=list\(out\)"):
        fl.load(source, convert={"weight": "f4"}, out=out)
    assert not out["weight"].any()


def test_further_layers_are_left_out_only_on_purpose(tmp_path):
    names = list(LAYERS)
    index = sharded(tmp_path, *({n: LAYERS[n] for n in some} for some in (names[:24], names[24:])))
    out = zeros_for(names[:24])
    with pytest.raises(ValueError, match=r"lacks 6 of .*'layers\.24\.weight'.*'layers\.29\."):
        fl.load(index, out=out)
    assert not any(each.any() for each in out.values())
    out["head"] = out[names[0]]
    got = fl.load(index, fields=list(out), out=out)
    assert_equal(got, {name: LAYERS[name] for name in names[:24]} | {"head": LAYERS[names[0]]})


def test_tensors_on_a_device_without_addresses_are_each_filled():
    torch = pytest.importorskip("torch")
    try:
        pytest.importorskip("torch._lazy.ts_backend").init()
    except RuntimeError as error:
        pytest.skip(f"this torch has no lazy device: {error}")
    stored = {"a": values(3), "b": values(3) + 1}
    out = {name: torch.zeros(3, device="lazy") for name in stored}
    with pytest.raises(ValueError, match="'c', which is no field"):
        fl.load(packed(stored), out=out | {"c": torch.zeros(3, device="lazy")})
    fl.load(packed(stored), out=out)
    assert_equal({name: each.cpu().numpy() for name, each in out.items()}, stored)


@pytest.mark.parametrize(
    ("shape", "view"),
    [
        ((4, 1600), lambda memory, k: memory[:, k]),
        ((2, 2, 1600), lambda memory, k: memory[::-1, :, k]),
        ((2, 40, 2, 40), lambda memory, k: memory[:, k // 40, :, k % 40]),
        ((2, 3200), lambda memory, k: memory[:, 2 * k : 2 * k + 2]),
    ],
)
def test_interleaved_views_are_not_compared_in_pairs(shape, view, monkeypatch):
    compared, shares_memory = [], np.shares_memory
    monkeypatch.setattr(np, "shares_memory", lambda *a: compared.append(1) or shares_memory(*a))
    want, memory = values(*shape), np.zeros(shape, "f4")
    source = packed({f"t{k}": view(want, k) for k in range(1600)})
    fl.load(source, out={f"t{k}": view(memory, k) for k in range(1600)})
    assert np.array_equal(memory, want)
    assert len(compared) <= 1600


def test_views_are_refused_exactly_when_two_overlap():
    rng, refused = random.Random(0), 0

    def any_slice(length):
        start = rng.randrange(length)
        return slice(start, None, rng.choice([2, 3, 4, -2, -3, length, length]))

    for _ in range(300):
        memory = np.zeros(144, "f4")
        shapes = rng.choices([(144,), (12, 12), (12, 12), (4, 6, 6), (8, 18)], k=3)
        views = [memory.reshape(shape)[tuple(map(any_slice, shape))] for shape in shapes]
        out = {str(k): view for k, view in enumerate(views)}
        stored = {name: values(*view.shape) + 1 for name, view in out.items()}
        pairs = [pair for pair in combinations(views, 2) if np.shares_memory(*pair)]
        if any(a.__array_interface__ != b.__array_interface__ for a, b in pairs):
            refused += 1
            with pytest.raises(ValueError, match="overlap"):
                fl.load(packed(stored), out=out)
        elif not pairs:
            assert_equal(fl.load(packed(stored), out=out), stored)
    assert 30 < refused < 270


@pytest.fixture
def index(tmp_path):
    return sharded(tmp_path, {"a": values(3)}, {"b": values(4)})


def test_index_may_start_with_a_byte_order_mark(index):
    index.write_text(index.read_text(), encoding="utf-8-sig")
    for source in index, index.parent:
        assert_equal(fl.load(source), {"a": values(3), "b": values(4)})


@pytest.mark.parametrize("comment", ["// by hand", "/* by hand */", "# by hand"])
@pytest.mark.parametrize("line", [0, 1, 7])
def test_comment_in_an_index_is_named(index, comment, line):
    lines = json.dumps(json.loads(index.read_text()), indent=1).splitlines()
    index.write_text("\n".join([*lines[:line], comment, *lines[line:]]))
    for source in index, index.parent:
        with pytest.raises(fl.FormatError, match=f"Line {line + 1} has a comment.*delete it"):
            fl.load(source)


def test_shard_that_the_index_names_must_be_there(index):
    (index.parent / "model-1.safetensors").unlink()
    for source in index, index.parent:
        with pytest.raises(fl.FormatError, match=r"model-1\.safetensors"):
            fl.load(source)
        with pytest.raises(ValueError, match=r"'b'|model-1"):
            fl.load(source, out=zeros_for("a"))


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_numbered_shards_without_an_index_must_all_be_there(tmp_path, lost):
    for k in {1, 2, 3} - {lost}:
        (tmp_path / f"model-{k:05}-of-00003.safetensors").write_bytes(packed({f"t{k}": values(3)}))
    for source in tmp_path, tmp_path / "model-*.safetensors":
        with pytest.raises((fl.FormatError, FileNotFoundError), match=f"{lost:05}-of-00003"):
            fl.load(source)

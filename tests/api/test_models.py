"""Checkpoints and torch: filling a model, making tensors, and the way to an accelerator."""

import numpy as np
import pytest
from checkpoints import packed, values

import fastload as fl
from fastload._weights import subtensors

torch = pytest.importorskip("torch")
reference = pytest.importorskip("safetensors.torch")
load = pytest.importorskip("fastload.torch").load


def tied_model(seed):
    torch.manual_seed(seed)
    nn = torch.nn
    model = nn.Sequential(nn.Embedding(50, 8), nn.BatchNorm1d(8), nn.Linear(8, 50))
    model[2].weight = model[0].weight
    return model.eval()


def assert_same(got, want):
    torch.testing.assert_close(dict(got), dict(want), rtol=0, atol=0)


@pytest.fixture(params=["as installed", "without ml_dtypes"])
def either_way(request):
    if request.param == "without ml_dtypes":
        request.getfixturevalue("without_ml_dtypes")


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_model_with_tied_weights_is_filled_and_cast(tmp_path, dtype):
    trained, model = tied_model(0), tied_model(1).to(dtype)
    reference.save_model(trained, tmp_path / "model.safetensors")
    got = fl.load(tmp_path / "model.safetensors", convert=dtype, out=model.state_dict())
    assert_same(model.state_dict(), trained.to(dtype).state_dict())
    assert_same(got, model.state_dict())


@pytest.mark.parametrize("kind", ["safetensors", "npz"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_transposed_tensor_that_autograd_saved_is_filled_and_backward_raises(tmp_path, kind, dtype):
    fl.save(tmp_path / f"a.{kind}", {"w": values(3, 4)})
    weight = torch.ones(4, 3, dtype=dtype, requires_grad=True)
    loss = (weight * weight).sum()
    fl.load(tmp_path / f"a.{kind}", convert=dtype, out={"w": weight.T})
    assert torch.equal(weight.T, torch.from_numpy(values(3, 4)).to(dtype))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_tensor_made_in_inference_mode_is_filled():
    with torch.inference_mode():
        out = torch.zeros(3)
    assert np.array_equal(fl.load(packed({"w": values(3)}), fields="w", out=out), values(3))


@pytest.mark.usefixtures("either_way")
def test_narrow_floats_are_saved_and_loaded_as_tensors(tmp_path):
    dtypes = torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.int64, torch.complex64
    want = {str(dtype): torch.arange(6).reshape(2, 3).to(dtype).T for dtype in dtypes}
    want["scalar"] = torch.tensor(2, dtype=torch.bfloat16, requires_grad=True)
    fl.save(path := tmp_path / "a.safetensors", want)
    assert_same(reference.load_file(path), want)
    assert_same(load(path), want)
    fl.save(path := tmp_path / "a.npy", values(3))
    assert torch.equal(load(path, convert="bfloat16"), torch.from_numpy(values(3)).bfloat16())


class Far(torch.Tensor):
    """A CPU tensor that claims to be elsewhere, and notes what is copied into it."""

    is_cpu, copied = False, None

    def numpy(self):
        raise TypeError("it is on an accelerator")

    def copy_(self, other):
        Far.copied.append((other.data_ptr(), other.nbytes))
        return super().copy_(other)


def far(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype).as_subclass(Far)


@pytest.fixture
def copied(monkeypatch):
    monkeypatch.setattr(subtensors, "STAGING_SIZE", 256)
    monkeypatch.setattr(Far, "copied", [])
    return Far.copied


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("kind", ["safetensors", "npz"])
def test_accelerator_is_filled_through_one_small_buffer(tmp_path, copied, kind):
    stored = {"w": values(100, 30), "b": values(700), "s": np.array(3, "f4"), "e": values(0, 2)}
    fl.save(tmp_path / f"a.{kind}", stored)
    out = {"w": far(10, 100).T, "b": far(700), "s": far(), "e": far(0, 2)}
    convert = dict.fromkeys(out, "bfloat16")
    fl.load(tmp_path / f"a.{kind}", rows={"w": np.s_[:, 5:15]}, convert=convert, out=out)
    for name, array in (stored | {"w": stored["w"][:, 5:15]}).items():
        assert torch.equal(out[name], torch.from_numpy(array).bfloat16())
    places, sizes = zip(*copied, strict=True)
    assert len(set(places)) == 1 and max(sizes) <= 256 and sum(sizes) == 2 * 1701


def test_accelerator_tensors_may_be_tied_and_are_checked(copied):
    source, weight = packed({"w": np.arange(300, dtype="f4")}), far(300, dtype=torch.float32)
    with pytest.raises(ValueError, match="'head', which is no field"):
        fl.load(source, out={"w": weight, "head": far(300)})
    with pytest.raises(ValueError, match="must have dtype float32"):
        fl.load(source, out={"w": far(300)})
    with pytest.raises(ValueError, match="meta tensor"):
        fl.load(source, out={"w": torch.empty(300, device="meta")})
    assert not copied
    assert fl.load(source, out={"head": weight, "w": weight})["head"].tolist() == [*range(300)]
    with pytest.raises(fl.CheckError) as caught:
        fl.load(source, bounds=(0, 199), out={"w": weight})
    assert caught.value.index == 200


def test_new_tensors_are_made_on_the_device_without_a_copy_in_memory(tmp_path):
    got = load(packed({"w": values(30, 4)}), device="meta", convert="bfloat16", max_bytes=0)["w"]
    assert (got.is_meta, got.dtype, got.shape) == (True, torch.bfloat16, (30, 4))
    fl.save(tmp_path / "a.tfrecord", {"x": values(2), "s": [b"a", b"bc"]})
    got = load(tmp_path / "a.tfrecord", device="meta")
    assert got["x"].is_meta and isinstance(got["s"], fl.Strings)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_published_model_gives_the_same_outputs_as_the_usual_way(tmp_path, dtype):
    transformers, hub = map(pytest.importorskip, ["transformers", "huggingface_hub"])
    name, auto = "sentence-transformers/all-MiniLM-L6-v2", transformers.AutoModel
    try:
        path = hub.hf_hub_download(name, "model.safetensors")
        hub.hf_hub_download(name, "config.json")
    except Exception as error:
        pytest.skip(f"{name} can't be fetched: {error}")
    usual = auto.from_pretrained(name, dtype=dtype, local_files_only=True).eval()
    usual.save_pretrained(tmp_path, max_shard_size="20MB")
    tokens = torch.tensor([[101, 7592, 2088, 102]])
    for source in path, tmp_path / "model.safetensors.index.json":
        model = auto.from_config(usual.config, dtype=dtype).eval()
        assert not torch.equal(model(tokens)[0], usual(tokens)[0])
        # The published file also has position ids, which the model no longer stores.
        out = model.state_dict()
        fl.load(source, fields=list(out), convert=dtype, out=out)
        assert torch.equal(model(tokens)[0], usual(tokens)[0])

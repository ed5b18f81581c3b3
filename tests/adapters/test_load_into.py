"""`load_into` on one rank: dtypes, ties, names, and published models."""

import copy
import re

import numpy as np
import pytest
from checkpoints import packed, sharded, values

import fastload as fl

torch = pytest.importorskip("torch")
adapter = pytest.importorskip("fastload.torch")
nn = torch.nn


def new_model(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Embedding(50, 8), nn.BatchNorm1d(8), nn.Linear(8, 50))
    model[2].weight = model[0].weight
    model(torch.randint(50, (9,)))
    return model.eval()


def trained():
    """The tied weight is stored once, under its second name."""
    return {name: t.numpy() for name, t in new_model(0).state_dict().items() if name != "0.weight"}


def assert_same(model, other):
    torch.testing.assert_close(model.state_dict(), other.state_dict(), rtol=0, atol=0)


def refusal(model, source, **options):
    before = copy.deepcopy(model)
    with pytest.raises(ValueError) as caught:
        adapter.load_into(model, source, **options)
    assert_same(model, before)
    return str(caught.value)


def proposed(message):
    return eval(re.search(r"^Pass rename=(.*)$", message, re.MULTILINE)[1])


@pytest.mark.parametrize("kind", ["file", "shards", "npz"])
def test_each_tensor_is_filled_in_its_own_dtype(tmp_path, kind):
    def mixed(model):
        model.bfloat16()[1].double()
        return model

    stored, source = trained(), tmp_path / "model.npz"
    if kind == "npz":
        np.savez(source, **stored)
    elif kind == "shards":
        source = sharded(tmp_path, *({name: array} for name, array in stored.items())).parent
    else:
        source = packed(stored)
    model, expected = mixed(new_model(1)), mixed(new_model(2))
    expected.load_state_dict(new_model(0).state_dict())
    addresses = [each.data_ptr() for each in model.parameters()]
    assert adapter.load_into(model, source) == ([], [])
    assert_same(model, expected)
    assert [each.data_ptr() for each in model.parameters()] == addresses


def test_later_of_two_stored_ties_wins_as_in_torch():
    model = new_model(1)
    adapter.load_into(model, packed(trained() | {"0.weight": values(50, 8)}))
    assert_same(model, new_model(0))


def test_parameters_that_only_share_memory_are_tied():
    model = new_model(1)
    model[0].weight = nn.Parameter(model[2].weight.data)
    assert adapter.load_into(model, packed(trained())) == ([], [])
    assert_same(model, new_model(0))


def test_names_on_one_side_are_returned_unless_strict():
    stored, model = trained() | {"extra": values(2)}, new_model(1)
    del stored["2.bias"]
    message = refusal(model, packed(stored))
    assert "model has 1: '2.bias'" in message and "checkpoint has 1: 'extra'" in message
    assert adapter.load_into(model, packed(stored), strict=False) == (["2.bias"], ["extra"])
    assert torch.equal(model[2].bias, new_model(1)[2].bias)
    assert torch.equal(model[0].weight, new_model(0)[0].weight)


def test_checkpoint_with_no_name_in_common_is_refused_even_if_not_strict():
    assert "nothing was filled" in refusal(new_model(1), packed({"w": values(2)}), strict=False)


def test_wrong_shape_of_the_last_tensor_leaves_the_model_alone():
    source, model = packed(trained() | {"2.bias": values(51)}), new_model(1)
    assert "(51,) in the checkpoint, but (50,)" in refusal(model, source, strict=False)
    got = adapter.load_into(model, source, strict=False, rename={"2.bias": None})
    assert got == (["2.bias"], [])


def test_two_tensors_renamed_to_one_are_refused():
    assert "one name" in refusal(new_model(1), packed(trained()), rename={"1.bias": "1.weight"})


def old_norm(name):
    return name.replace("1.weight", "1.gamma").replace("1.bias", "1.beta")


@pytest.mark.parametrize(
    ("stored_name", "spare"),
    [
        ("base.model.{}".format, []),
        (old_norm, []),
        (str, [f"{k}.attn.bias" for k in range(20)]),
        (lambda name: f"bert.{old_norm(name)}", ["cls.a", "cls.b", "bert.pooler.weight"]),
        (str, ["2.bia", "it's \x1b[0m"]),
    ],
)
@pytest.mark.parametrize("wrapped", [False, True])
def test_error_gives_a_rename_that_works(stored_name, spare, wrapped):
    stored = {stored_name(name): array for name, array in trained().items()}
    source, model = packed(stored | dict.fromkeys(spare, values(8))), new_model(1)
    outer = nn.DataParallel(model) if wrapped and "2.bias" in stored else model
    message = refusal(outer, source)
    assert "\x1b" not in message
    assert adapter.load_into(outer, source, rename=proposed(message)) == ([], [])
    assert_same(model, new_model(0))


def test_no_rename_is_proposed_where_two_fit_equally():
    stored = {f"{k}.{name}": a for k in ("teacher", "student") for name, a in trained().items()}
    assert "Pass rename" not in refusal(new_model(1), packed(stored))


def test_hook_that_gives_a_copy_is_refused_and_one_that_gives_a_view_is_not():
    def model_with(change):
        def hook(module, state, prefix, metadata):
            state["weight"] = change(state["weight"].detach())

        model = nn.Linear(2, 3, bias=False)
        model.register_state_dict_post_hook(hook)
        return model

    assert "gives a copy" in refusal(model_with(torch.clone), packed({"weight": values(3, 2)}))
    adapter.load_into(model := model_with(torch.t), packed({"weight": values(2, 3)}))
    assert np.array_equal(model.weight.detach().T, values(2, 3))


def test_meta_buffer_that_no_checkpoint_holds_is_refused():
    model = new_model(1)
    model.register_buffer("angles", torch.empty(2, device="meta"), persistent=False)
    assert "'angles' is a meta tensor" in refusal(model, packed(trained()))


def test_meta_tensors_in_out_are_not_sent_to_to_empty():
    with pytest.raises(ValueError, match=r"real device.*to_empty is not enough"):
        fl.load(packed({"w": values(3)}), out={"w": torch.empty(3, device="meta")})


def test_options_of_load_are_passed_on_unless_the_model_decides_them():
    with pytest.raises(fl.CheckError):
        adapter.load_into(new_model(1), packed(trained()), bounds={"2.weight": (0, 1)})
    with pytest.raises(TypeError, match="takes no convert"):
        adapter.load_into(new_model(1), packed(trained()), convert="float16")
    with pytest.raises(TypeError, match=r"nn\.Module, not OrderedDict"):
        adapter.load_into(new_model(1).state_dict(), packed(trained()))


@pytest.mark.slow
def test_advice_for_a_meta_model_gives_its_rotary_buffers_and_ties(tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 20, "hidden_size": 64, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(**sizes, tie_word_embeddings=True)
    usual = transformers.LlamaForCausalLM(config)
    usual.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    with pytest.raises(ValueError, match=r"no_init_weights.*tie_weights"):
        adapter.load_into(model, tmp_path)
    with pytest.importorskip("transformers.initialization").no_init_weights():
        model = transformers.LlamaForCausalLM(config)
    model.tie_weights()
    assert adapter.load_into(model, tmp_path) == ([], [])
    tokens = torch.arange(20)[None]
    assert torch.equal(model(tokens).logits, usual(tokens).logits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "dtype"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM", torch.float32),
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM", torch.bfloat16),
    ],
)
def test_published_model_gives_the_logits_of_from_pretrained(name, task, dtype):
    transformers, hub = map(pytest.importorskip, ["transformers", "huggingface_hub"])
    try:
        folder = hub.snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
    except Exception as error:
        pytest.skip(f"{name} can't be fetched: {error}")
    auto = getattr(transformers, task)
    usual = auto.from_pretrained(folder, dtype=dtype)
    with pytest.importorskip("transformers.initialization").no_init_weights():
        model = auto.from_config(usual.config, dtype=dtype).eval()
    model.tie_weights()
    # Both checkpoints hold tensors that today's models have no use for.
    with pytest.raises(ValueError) as caught:
        adapter.load_into(model, folder)
    assert adapter.load_into(model, folder, rename=proposed(str(caught.value))) == ([], [])
    tokens = torch.tensor([[101, 7592, 2088, 102]])
    assert torch.equal(model(tokens, labels=tokens).logits, usual(tokens, labels=tokens).logits)

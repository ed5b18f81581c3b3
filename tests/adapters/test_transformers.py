"""`fastload.transformers` in one process, with tiny models of random weights."""

import doctest
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fastload as fl

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
LENGTHS = [3, 1, 7, 2, 1, 1, 8, 5, 4, 6, 2, 7]
TOKENS = np.random.default_rng(0).integers(1, 50, sum(LENGTHS))
DOCUMENTS = fl.Ragged(TOKENS, np.cumsum([0, *LENGTHS]))
SMALL = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 50}


@pytest.fixture(autouse=True)
def frameworks(tmp_path, monkeypatch):
    """They take seconds to import, which a run without the slow tests shouldn't pay."""
    global torch, transformers, Loader, Trainer, causal_inputs
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    import torch

    from fastload.torch import Loader
    from fastload.transformers import Trainer, causal_inputs

    monkeypatch.chdir(tmp_path)


def tiny(kind="gpt2", **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, intermediate_size=16)
    return transformers.AutoModelForCausalLM.from_config(config, **options)


def trainer_of(train=None, validation=None, model=None, collator=None, **options):
    args = transformers.TrainingArguments("run", use_cpu=True, disable_tqdm=True, **options)
    return Trainer(model or tiny(), args, collator, train, validation)


def packed(whole=True):
    return fl.open({"input_ids": DOCUMENTS}).pack(10, whole=whole)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("kind", ["gpt2", "llama"])
@pytest.mark.parametrize("whole", [False, True])
def test_packed_documents_have_the_logits_and_the_loss_of_each_alone(whole, kind, attention):
    model, rows = tiny(kind, attn_implementation=attention).eval(), packed(whole)
    output = model(**next(iter(Loader(rows, len(rows), transform=causal_inputs))))
    losses, seen = [], 0
    for row, logits in zip(rows, output.logits, strict=True):
        end = np.count_nonzero(row["segments"]) if whole else 10
        starts = sorted({0, *np.flatnonzero(row["positions"][:end] == 0)})
        for start, stop in zip(starts, [*starts[1:], end], strict=True):
            tokens = torch.tensor(row["input_ids"][start:stop])
            alone = model(tokens[None]).logits[0]
            torch.testing.assert_close(logits[start:stop], alone)
            losses += torch.nn.functional.cross_entropy(alone[:-1], tokens[1:], reduction="none")
            seen += stop - start
    assert seen == (47 if whole else 40)
    torch.testing.assert_close(output.loss, torch.stack(losses).mean())


def test_given_labels_are_kept_and_filler_rows_have_none():
    chats = fl.open(
        {
            "tokens": fl.Ragged(np.arange(4), [0, 4]),
            "labels": fl.Ragged(np.array([0, -100, 2, 3]), [0, 4]),
        }
    )
    [batch] = Loader(chats.pack(5, whole=True), 2, pad_last=True)
    assert causal_inputs(batch)["labels"].tolist() == [[-100, -100, 2, 3, -100], [-100] * 5]
    assert isinstance(causal_inputs(batch)["position_ids"], torch.Tensor)


def test_docstrings_have_examples_that_run():
    for public in (Trainer, causal_inputs):
        test = doctest.DocTestParser().get_doctest(public.__doc__, {"fl": fl, "np": np}, "", "", 0)
        results = doctest.DocTestRunner().run(test)
        assert results.attempted
        assert not results.failed


def test_rows_that_are_not_packed_are_refused():
    with pytest.raises(ValueError, match="rows from pack"):
        causal_inputs({"input_ids": np.zeros((1, 4))})


@pytest.mark.parametrize("kind", ["bloom", "mamba"])
def test_model_that_ignores_position_ids_is_refused(kind):
    trainer = trainer_of(Loader(packed(), 2, transform=causal_inputs), model=tiny(kind))
    with pytest.raises(ValueError, match="lets the documents of a packed row see each other"):
        trainer.train()


@pytest.mark.parametrize(
    ("loader", "options", "message"),
    [
        ({"transform": None}, {}, 'would ignore "positions"'),
        ({"pad_last": True}, {}, "drop_last=True"),
        ({"rank": 0, "world_size": 2, "drop_last": True}, {}, "1 data-parallel ranks"),
        ({}, {"collator": lambda records: records}, "data_collator would never run"),
        ({}, {"auto_find_batch_size": True}, "auto_find_batch_size"),
    ],
)
def test_what_would_train_wrongly_is_refused(loader, options, message):
    trainer = trainer_of(Loader(packed(), 2, **{"transform": causal_inputs} | loader), **options)
    with pytest.raises(ValueError, match=message):
        trainer.train()


def noted(batches, length=40, batch_size=2, **options):
    """A loader that appends the rows of each batch that it reads to `batches`."""

    def inputs(rows, rng):
        batches.append(rows.tolist())
        tokens = np.stack([rows % 50, rows % 7], axis=1)
        return {"input_ids": tokens, "labels": tokens}

    options = {"shuffle": True, "prefetch": 0, "transform": inputs} | options
    return Loader(fl.open(np.arange(length)), batch_size, **options)


def test_resuming_at_step_100_000_reads_no_earlier_record():
    trainer_of(noted([], 300_000), max_steps=1).train()
    # Make that checkpoint the one that 100,000 steps would have left.
    path = Path("run/checkpoint-1/trainer_state.json")
    state = json.loads(path.read_text())
    state["global_step"] = 100_000
    state["stateful_callbacks"]["FastloadState"]["attributes"]["saved"]["loader"]["position"] = (
        200_000
    )
    path.write_text(json.dumps(state))
    read = []
    trainer_of(noted(read, 300_000), max_steps=100_003).train("run/checkpoint-1")
    order = next(iter(fl.open(np.arange(300_000)).batches(300_000, shuffle=True)))
    assert read == order[200_000:200_006].reshape(3, 2).tolist()


@pytest.mark.parametrize("restores", [False, True])
def test_resume_takes_any_batch_size_that_keeps_the_records_of_a_step(restores):
    whole, rest = [], []
    options = {"num_train_epochs": 2, "restore_callback_states_from_checkpoint": restores}
    trainer_of(noted(whole, batch_size=8), save_steps=3, **options).train()
    halved = trainer_of(noted(rest, batch_size=4), gradient_accumulation_steps=2, **options)
    halved.train("run/checkpoint-3")
    assert np.ravel(rest).tolist() == np.ravel(whole[3:]).tolist()
    with pytest.raises(ValueError, match="had 8 records each, and these have 4"):
        trainer_of(noted([], batch_size=4), **options).train("run/checkpoint-3")


def test_checkpoint_of_another_trainer_needs_ignore_data_skip():
    records = [{"input_ids": [1, 2], "labels": [1, 2]}] * 40
    args = transformers.TrainingArguments("run", use_cpu=True, disable_tqdm=True, max_steps=7)
    transformers.Trainer(tiny(), args, train_dataset=records).train()
    with pytest.raises(ValueError, match="no state of a Loader"):
        trainer_of(noted([], batch_size=8), max_steps=8).train(True)
    read = []
    trainer_of(noted(read, batch_size=8), max_steps=8, ignore_data_skip=True).train(True)
    second = fl.open(np.arange(40)).batches(8, shuffle=True)
    second.set_epoch(1)
    assert read == [next(iter(second)).tolist()]


@pytest.mark.parametrize("accumulation", [1, 2])
def test_epochs_of_uneven_length_each_give_every_record(accumulation):
    def make(batches):
        def inputs(batch, rng):
            batches.append(batch["input_ids"].tolist())
            return batch | {"labels": batch["input_ids"]}

        # Each epoch of a mix has other records, and so needs its own number of batches.
        mixed = fl.mix([fl.open({"input_ids": DOCUMENTS})], [1], length=7)
        options = {"by_length": "input_ids", "max_tokens": 12, "prefetch": 0, "transform": inputs}
        return Loader(mixed.convert({"input_ids": fl.Pad(1, multiple=2)}), 8, **options)

    options = {"num_train_epochs": 5, "gradient_accumulation_steps": accumulation}
    wanted, whole = [], []
    reference = make(wanted)
    counts = [len(list(reference)) for _ in range(5)]
    assert len(set(counts)) > 1
    steps = trainer_of(make(whole), save_steps=1, **options).train().global_step
    assert whole == wanted
    ends = [
        sum(counts[:epoch]) + min(end + accumulation, count)
        for epoch, count in enumerate(counts)
        for end in range(0, count, accumulation)
    ]
    assert steps == len(ends)
    for step in range(steps // 2, steps):
        rest = []
        trainer_of(make(rest), **options).train(f"run/checkpoint-{step}")
        assert rest == wanted[ends[step - 1] :]


@pytest.mark.parametrize(
    "options", [{}, {"drop_last": True}, {"pad_last": True}, {"shuffle": True}]
)
@pytest.mark.parametrize("batch_size", [2, 3])
def test_evaluation_loss_is_the_mean_of_all_labels_whatever_the_batches(batch_size, options):
    rows = packed()
    trainer = trainer_of(
        None, {"chats": Loader(rows, batch_size, transform=causal_inputs, **options)}
    )
    wanted = trainer.model.eval()(**next(iter(Loader(rows, len(rows), transform=causal_inputs))))
    assert len(rows) % batch_size
    assert trainer.evaluate()["eval_chats_loss"] == pytest.approx(wanted.loss.item(), rel=1e-5)


def test_classifier_is_evaluated_on_each_record_once():
    config = transformers.BertConfig(**SMALL, intermediate_size=16)
    model = transformers.BertForSequenceClassification(config).eval()
    tokens, labels = TOKENS[:28].reshape(7, 4), np.arange(7) % 2
    found = trainer_of(model=model).predict(
        Loader(fl.open({"input_ids": tokens, "label": labels}), 3)
    )
    wanted = model(torch.tensor(tokens), labels=torch.tensor(labels))
    assert found.label_ids.tolist() == labels.tolist()
    np.testing.assert_allclose(found.predictions, wanted.logits.detach(), atol=1e-6)
    assert found.metrics["test_loss"] == pytest.approx(wanted.loss.item(), rel=1e-5)


@pytest.mark.skipif(sys.platform != "linux", reason="the example forks, and uses the interface lo")
def test_example_ends_with_the_same_weights_after_a_kill_and_a_resume():
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"can't download the model: {error}")
    example = Path(__file__).parents[2] / "examples" / "fine_tune_chats.py"
    output = subprocess.check_output([sys.executable, example], text=True, timeout=550)
    assert output.splitlines() == [
        "unbroken: exit codes [0, 0]",
        "killed: exit codes [-9, -9]",
        "resumed: exit codes [0, 0]",
        "The resumed run ended with the weights of the unbroken one, bit for bit.",
    ]

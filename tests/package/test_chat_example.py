"""Runs examples/pack_chats.py with its real tokenizer, and reads its result with others' code."""

import json
import random
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "pack_chats.py"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = ["the", "loader", "reads", "café", "数据", "quickly,", "42", '"rows"', "and\nlines"]


def chats(count):
    rng = random.Random(0)
    for _ in range(count):
        yield [
            {"role": role, "content": " ".join(rng.choices(WORDS, k=rng.randint(1, 40)))}
            for role in ["user", "assistant"] * rng.randint(1, 3)
        ]


def test_the_example_is_short():
    assert len(EXAMPLE.read_text(encoding="utf-8").splitlines()) < 40


@pytest.mark.slow
def test_chats_are_tokenised_saved_and_packed_whole(tmp_path, monkeypatch, capsys):
    transformers, ipc = pytest.importorskip("transformers"), pytest.importorskip("pyarrow.ipc")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    except OSError:
        pytest.skip(f"needs the tokenizer of {TOKENIZER}, from the Hugging Face Hub")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "chats.jsonl"])
    given = list(chats(100))
    Path("chats.jsonl").write_text("".join(json.dumps({"messages": c}) + "\n" for c in given))
    rows = runpy.run_path(str(EXAMPLE))["rows"][:]

    saved = ipc.open_file("chats.arrow").read_all().to_pylist()
    for chat, record in zip(given, saved, strict=True):
        text = tokenizer.apply_chat_template(chat, tokenize=False)
        assert tokenizer.decode(record["input_ids"]) == text
        learnt = tokenizer.decode([label for label in record["labels"] if label != -100])
        assert learnt == "".join(f"{turn['content']}<|im_end|>\n" for turn in chat[1::2])

    packed = [
        [rows[name][row][segments == k].tolist() for name in ("input_ids", "labels")]
        for row, segments in enumerate(rows["segments"])
        for k in range(1, segments.max() + 1)
    ]
    assert sorted(packed) == sorted([record["input_ids"], record["labels"]] for record in saved)
    assert (rows["labels"][rows["segments"] == 0] == -100).all()
    assert np.mean(rows["segments"] > 0) > 0.9
    assert "100 chats" in capsys.readouterr().out

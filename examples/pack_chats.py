"""Tokenise chats once, save them, and pack them whole: python pack_chats.py chats.jsonl"""

import sys
from typing import Any

from transformers import AutoTokenizer

import fastload as fl

IGNORED = -100  # The label that the loss leaves out.
tokenizer: Any = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def tokenise(chat: dict[str, Any]) -> dict[str, list[int]]:
    """Only the assistant's answers are learnt, without the header that prompts each."""
    turns = zip(chat["messages.role"], chat["messages.content"], strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    ids = tokenizer.apply_chat_template(messages)["input_ids"]
    labels = [IGNORED] * len(ids)
    for k, message in enumerate(messages):
        if message["role"] == "assistant":
            prompt = tokenizer.apply_chat_template(messages[:k], add_generation_prompt=True)
            answered = tokenizer.apply_chat_template(messages[: k + 1])
            answer = slice(len(prompt["input_ids"]), len(answered["input_ids"]))
            labels[answer] = ids[answer]
    return {"input_ids": ids, "labels": labels}


fl.save("chats.arrow", fl.open(sys.argv[1], fields=["messages"]).map(tokenise))

chats = fl.open("chats.arrow")
rows = chats.pack(1024, whole=True, fill={"input_ids": tokenizer.pad_token_id, "labels": IGNORED})
print(f"{len(chats)} chats of {chats.lengths('input_ids').sum()} tokens fill {len(rows)} rows")
batch = next(iter(rows.batches(8, shuffle=True)))
print({name: column.shape for name, column in batch.items()})

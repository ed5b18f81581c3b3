"""Packed rows as the arguments of a causal language model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

# The label that torch's losses leave out.
IGNORED = -100
TOKEN_FIELDS = ("input_ids", "tokens", "data")


def causal_inputs(batch: Mapping[str, Any], rng: object = None) -> dict[str, Any]:
    """Packed rows as a causal model's arguments, with documents apart in attention and the loss.

    transformers finds the documents of a row where `"position_ids"` start again, provided that
    there is neither an attention mask nor a cache. So the result has no mask, and turns caching
    off.

    Parameters
    ----------
    batch : mapping
        Rows from `Dataset.pack`. The tokens are its `"input_ids"`, `"tokens"` or `"data"`. They are
        the labels too, unless it has `"labels"`, which must not have been shifted.
    rng : optional
        Unused. With it, this function can be a `transform`.

    Returns
    -------
    dict
        `"input_ids"`, `"position_ids"` and `"labels"` as int64 arrays, or as tensors if the batch
        has tensors, and `"use_cache"`. The label is -100 for filler, and for each document's first
        token, which the document before it would otherwise have to predict.

    Examples
    --------
    >>> from fastload.transformers import causal_inputs
    >>> documents = fl.open({"input_ids": fl.Ragged(np.array([5, 6, 7, 8, 9]), [0, 3, 5])})
    >>> inputs = causal_inputs(documents.pack(6, whole=True)[:1])
    >>> inputs["position_ids"].tolist(), inputs["labels"].tolist()
    ([[0, 1, 2, 0, 1, 0]], [[-100, 6, 7, -100, 9, -100]])
    """
    fields = list(batch) if isinstance(batch, Mapping) else []
    name = next((name for name in TOKEN_FIELDS if name in fields), None)
    if name is None or "positions" not in fields or batch[name].ndim != 2:
        raise ValueError(
            'causal_inputs needs a batch of rows from pack, with "positions" and one of '
            f"{TOKEN_FIELDS}, but this one has the fields {fields}. Dataset.rename changes a name."
        )
    tokens = np.asarray(batch[name], np.int64)
    columns = np.arange(tokens.shape[1], dtype=np.int64)
    ignored = np.asarray(batch["positions"]) == 0
    # A document that began in an earlier row starts anew, since the model can't see that part.
    ignored[:, 0] = True
    positions = columns - np.maximum.accumulate(ignored * columns, axis=1)
    if "segments" in batch:
        ignored |= np.asarray(batch["segments"]) == 0
    if "valid" in batch:
        ignored[~np.asarray(batch["valid"])] = True
    labels = np.where(ignored, IGNORED, np.asarray(batch.get("labels", tokens), np.int64))
    inputs: dict[str, Any] = {"input_ids": tokens, "position_ids": positions, "labels": labels}
    if isinstance(batch[name], torch.Tensor):
        inputs = {key: torch.from_numpy(array) for key, array in inputs.items()}
    return inputs | {"use_cache": False}


def require_documents_apart(model: Any, rows: int, args: Any) -> None:
    """Try the model on rows of two documents, since many ignore `position_ids` without a word."""
    device = args.device
    positions = torch.tensor([[0, 1, 2, 3, 4, 5, 0, 1]] * rows, device=device)
    was_training = model.training
    model.eval()
    logits = []
    with torch.no_grad():
        for first in ([1, 2, 3, 4, 5, 6], [9, 7, 9, 8, 7, 8]):
            tokens = torch.tensor([[*first, 3, 4]] * rows, device=device)
            output = model(input_ids=tokens, position_ids=positions, use_cache=False)
            logits.append((output["logits"] if isinstance(output, Mapping) else output[0]).float())
    model.train(was_training)
    change = (logits[0] - logits[1]).abs()
    # Some change is rounding, as where experts are given other numbers of tokens.
    is_coarse = args.bf16 or args.fp16 or next(model.parameters()).element_size() < 4
    if change[:, 6:].mean() > (0.02 if is_coarse else 0.001) * change[:, :6].mean():
        raise ValueError(
            "this model lets the documents of a packed row see each other, although position_ids "
            "tell them apart. With flash attention, use a batch_size of 1 and longer rows. "
            "Otherwise give it padded documents, with fl.Pad and by_length."
        )

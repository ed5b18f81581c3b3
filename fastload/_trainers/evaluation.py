"""Evaluating each record once, where transformers needs batches of one size on every rank."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from accelerate.utils import recursively_apply

from fastload._batching.batches import Bookmark
from fastload._trainers.steps import model_arguments
from fastload.torch import Loader


class Evaluation:
    """One pass over a loader's records, which gathers only the results that belong to them."""

    def __init__(self, loader: Loader, accelerator: Any) -> None:
        # Every pass is over a copy in epoch 0, so that its results can be compared.
        self._loader = copy.copy(loader)
        self._loader._change(drop_last=False, pad_last=False)
        self._loader._move_to(Bookmark(0))
        self._accelerator = accelerator
        self.dataset = loader._dataset
        # This rank's records in the current step, and which of all ranks' rows are records.
        self.records = 0
        self._real = np.zeros((0, 0), bool)
        self._weighted_loss = 0.0
        self._weight = 0.0

    def __len__(self) -> int:
        return self._loader._steps_in(0)

    def __iter__(self) -> Iterator[Any]:
        rank, _ = self._loader._ranks()
        for batch in map(model_arguments, copy.copy(self._loader)):
            self.records = next(len(each) for each in batch.values() if getattr(each, "ndim", 0))
            ranks, records = self._from_every_rank(rank, self.records).astype(np.int64)
            self._real = np.arange(max(records.max(), 1)) < records[:, None]
            # Tensor-parallel ranks have the same records, which count for the first of them.
            _, first = np.unique(ranks, return_index=True)
            self._real[np.setdiff1d(np.arange(len(ranks)), first)] = False
            yield batch if self.records else self._stand_in()

    def _stand_in(self) -> dict[str, Any]:
        """A batch for a rank that has no record left, since all ranks must run the model."""
        alone = copy.copy(self._loader)
        alone._change(rank=0, world_size=1, prefetch=0)
        return model_arguments(next(iter(alone)))

    def _from_every_rank(self, *numbers: float) -> Any:
        own = torch.tensor([numbers], dtype=torch.float32, device=self._accelerator.device)
        return self._accelerator.gather(own).cpu().double().numpy().T

    def gather(self, value: Any) -> Any:
        """The rows of every rank's tensors that belong to records of the current step."""

        def gathered(tensor: torch.Tensor) -> torch.Tensor:
            rows = torch.arange(self._real.shape[1], device=tensor.device) % len(tensor)
            real = torch.from_numpy(self._real.ravel()).to(tensor.device)
            return self._accelerator.gather(tensor[rows])[real]

        return recursively_apply(gathered, value)

    def add_loss(self, loss: float, weight: float) -> None:
        losses, weights = self._from_every_rank(loss if weight else 0, weight)
        self._weighted_loss += float(losses @ weights)
        self._weight += float(weights.sum())

    @property
    def loss(self) -> float | None:
        return self._weighted_loss / self._weight if self._weight else None

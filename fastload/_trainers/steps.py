"""A `Loader` as the training loop of transformers sees it, and its place in checkpoints."""

from collections.abc import Iterator, Mapping
from itertools import count
from math import ceil
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_callback import ExportableState

from fastload._batching.batches import Bookmark
from fastload.torch import Loader


def model_arguments(batch: Any) -> dict[str, Any]:
    if not isinstance(batch, Mapping):
        raise TypeError(f"a batch must be a dict of the model's arguments, not {type(batch)}")
    if "positions" in batch and "position_ids" not in batch:
        raise ValueError(
            'the model would ignore "positions", and let the documents of a packed row see each '
            "other. Give the Loader transform=fastload.transformers.causal_inputs, or leave the "
            "field out with select_fields if that is what you want."
        )
    arguments = dict(batch)
    # The collators of transformers take this name too.
    if "label" in arguments:
        arguments.setdefault("labels", arguments.pop("label"))
    return arguments


def records_per_update(loader: Loader, args: Any) -> int:
    return loader._options.batch_size * loader._ranks()[1] * int(args.gradient_accumulation_steps)


class TrainingSteps:
    """Each loop goes on from the loader's position, so a resumed run has no batches to skip."""

    def __init__(self, loader: Loader, args: Any) -> None:
        loader._move_to(Bookmark(0))
        self.loader = loader
        self.dataset = loader._dataset
        accumulation = args.gradient_accumulation_steps
        self.records_per_update = records_per_update(loader, args)
        self._length = loader._steps_in(0)
        # With `max_tokens`, the optimizer's steps in each epoch of the run.
        self.updates: list[int] = []
        if loader._has_uneven_epochs and self._length:
            for epoch in count():
                self.updates.append(ceil(loader._steps_in(epoch) / accumulation))
                if args.max_steps > 0 and sum(self.updates) >= args.max_steps:
                    break
                if args.max_steps <= 0 and epoch + 1 >= args.num_train_epochs:
                    break
            # transformers takes one length for all epochs, and copes with those that end sooner.
            self._length = max(self.updates) * accumulation

    def __len__(self) -> int:
        return self._length

    def set_epoch(self, epoch: int) -> None:
        # After uneven epochs and a resume, the epoch that transformers works out may be too early.
        if epoch > self.loader.epoch:
            self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        self.loader.load_state_dict(self.loader.state_dict())
        return map(model_arguments, self.loader)


class FastloadState(TrainerCallback, ExportableState):  # type: ignore[misc]
    """Keeps the loader's state in trainer_state.json, under this class's name."""

    def __init__(self) -> None:
        self.saved: dict[str, Any] | None = None

    def state(self) -> dict[str, Any]:
        return {"args": {}, "attributes": {"saved": self.saved}}

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        steps = others["train_dataloader"]
        self.saved = None
        stored = state.stateful_callbacks.setdefault(type(self).__name__, self.state())
        if not isinstance(steps, TrainingSteps) or not state.global_step or args.ignore_data_skip:
            return
        saved = stored["attributes"]["saved"]
        if saved is None:
            raise ValueError(
                "the checkpoint has no state of a Loader, since no Loader fed the run that saved "
                "it. ignore_data_skip=True starts the epoch again."
            )
        if saved["records_per_update"] != steps.records_per_update:
            raise ValueError(
                f"the checkpoint's steps had {saved['records_per_update']} records each, and these "
                f"have {steps.records_per_update}. transformers counts epochs and learning rates "
                "in steps, so keep the product of batch_size, ranks and "
                "gradient_accumulation_steps as it was."
            )
        steps.loader.load_state_dict(saved["loader"])
        self.saved = saved

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        # The loader may be further on by the time of a save, if a signal asks for that.
        if isinstance(steps := others["train_dataloader"], TrainingSteps):
            loader = steps.loader.state_dict()
            self.saved = {"loader": loader, "records_per_update": steps.records_per_update}

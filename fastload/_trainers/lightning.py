"""A callback that keeps Lightning's count of steps and a `Loader`'s position together.

Lightning finds `callback` through an entry point, and adds its result to every `Trainer`. It does
nothing where no `Loader` trains. A loader alone could not do this work, since nothing that
Lightning asks of it tells a resumed run from a new one.
"""

from importlib import import_module
from itertools import islice
from typing import Any

from fastload._batching.batches import Bookmark
from fastload.torch import Loader


def callback(package: str = "lightning.pytorch") -> Any:
    # Lightning comes under two names, and each accepts only callbacks of its own class.
    return type("FastloadCallback", (Hooks, import_module(package).Callback), {})(package)


def standalone_callback() -> Any:
    return callback("pytorch_lightning")


class Hooks:
    def __init__(self, package: str) -> None:
        self._package = package
        # The fit loop's part of the checkpoint that is being resumed.
        self._saved: dict[str, Any] = {}
        self._unshuffled: list[tuple[Loader, Any]] = []
        self._checked_epoch: int | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return callback, (self._package,)

    def _iterables(self, trainer: Any) -> list[Any]:
        combined = import_module(f"{self._package}.utilities").CombinedLoader
        return list(combined(trainer.train_dataloader).flattened)

    def _loaders(self, trainer: Any) -> list[Loader]:
        return [each for each in self._iterables(trainer) if isinstance(each, Loader)]

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn == "fit":
            self._saved = checkpoint.get("loops", {}).get("fit_loop", {})

    def on_train_start(self, trainer: Any, module: Any) -> None:
        saved, self._saved = self._saved, {}
        self._checked_epoch = None
        states = saved.get("state_dict", {}).get("combined_loader")
        if states and self._loaders(trainer):
            progress = saved["epoch_loop.batch_progress"]
            stateful = [each for each in self._iterables(trainer) if _is_stateful(each)]
            for loader, state in zip(stateful, states, strict=True):
                if isinstance(loader, Loader):
                    # Lightning has not, if `estimated_stepping_batches` set the loaders up early.
                    loader.load_state_dict(state)
                    _resume(loader, progress, trainer)
        for loader in self._loaders(trainer):
            if trainer.overfit_batches:
                self._unshuffled.append((loader, loader._options))
                loader._change(shuffle=False)
            if loader._has_uneven_epochs and trainer.reload_dataloaders_every_n_epochs != 1:
                raise _uneven_epochs()

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if self._checked_epoch == trainer.current_epoch:
            return
        self._checked_epoch = trainer.current_epoch
        iterables = self._iterables(trainer)
        if len(iterables) > 1 or trainer.limit_train_batches != 1.0:
            return
        for loader in self._loaders(trainer):
            steps = loader._has_uneven_epochs and loader._steps_in(trainer.current_epoch)
            if steps and steps != trainer.num_training_batches:
                raise _uneven_epochs()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        while self._unshuffled:
            loader, options = self._unshuffled.pop()
            loader._change(shuffle=options.shuffle)

    def on_exception(self, trainer: Any, module: Any, error: BaseException) -> None:
        self.on_train_end(trainer, module)


def _is_stateful(iterable: Any) -> bool:
    return hasattr(iterable, "state_dict") and hasattr(iterable, "load_state_dict")


def _resume(loader: Loader, progress: dict[str, Any], trainer: Any) -> None:
    """Make a loader that has loaded its state go on from the step that Lightning goes on from."""
    fetched, trained = progress["current"]["ready"], progress["current"]["processed"]
    epoch, steps = trainer.current_epoch, trainer.num_training_batches
    if not fetched or (progress["is_last_batch"] and trained == fetched):
        if loader._has_uneven_epochs and trainer.limit_train_batches == 1.0:
            steps = max(steps, loader._steps_in(epoch))
        if progress["current"]["completed"] < trained < steps:
            raise ValueError(
                f"the checkpoint was saved in the last of an epoch's {trained} steps, and the next "
                f"epoch has {steps}. Lightning would count {trained} of those as done. Resume from "
                "a checkpoint that was saved at the end of an epoch, or one step earlier."
            )
        if loader._steps_in(epoch) < steps:
            # It may have been cycled into later epochs, where it mustn't stay.
            loader._move_to(Bookmark(epoch))
            loader._just_loaded = False
        return
    if fetched > steps:
        raise _other_steps(trained)
    if loader.epoch > epoch and fetched > loader._steps_in(epoch):
        # It has been cycled. One that has only run out is left to end its empty loop first.
        if loader._delivered != (epoch + 1, 0):
            loader._keeps_position = True
        return
    if _after(loader, epoch, fetched) != loader._delivered:
        raise _other_steps(trained)
    if trained < fetched:
        # The checkpoint was saved in the middle of a step, whose batch must come again.
        loader._move_to(_after(loader, epoch, trained))


def _after(loader: Loader, epoch: int, steps: int) -> Bookmark:
    """Where the loader is after so many steps of an epoch. This reads no record."""
    position: int | None = 0
    for step in islice(loader._schedule(epoch, loader._ranks()).steps(loader._seed, epoch), steps):
        position = step.following
    return Bookmark(epoch + 1) if position is None else Bookmark(epoch, position)


def _other_steps(steps: int) -> ValueError:
    return ValueError(
        f"the checkpoint was saved inside an epoch, after {steps} steps of another size. Lightning "
        "goes on from its count of steps, so the epoch would not end with its last record. Keep "
        "batch_size times the number of ranks as it was, or resume from a checkpoint that was "
        "saved at the end of an epoch."
    )


def _uneven_epochs() -> ValueError:
    return ValueError(
        "with max_tokens each epoch has its own number of steps, but Lightning would keep to "
        "another epoch's. Give the Trainer reload_dataloaders_every_n_epochs=1, and call "
        "loader.set_epoch(self.current_epoch) in train_dataloader."
    )

"""transformers' `Trainer` for loaders, and packed rows as a causal model's arguments."""

from copy import copy
from math import ceil
from typing import Any

try:
    import accelerate  # noqa: F401
    import transformers
except ModuleNotFoundError as _error:
    if _error.name not in ("accelerate", "torch", "transformers"):
        raise
    raise ModuleNotFoundError(
        f"fastload.transformers needs {_error.name}: pip install 'transformers[torch]'",
        name=_error.name,
    ) from _error

from fastload._trainers.evaluation import Evaluation
from fastload._trainers.packed import causal_inputs, require_documents_apart
from fastload._trainers.steps import FastloadState, TrainingSteps, records_per_update
from fastload.torch import Loader

__all__ = ["Trainer", "causal_inputs"]


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """transformers' `Trainer`, whose `train_dataset` and `eval_dataset` may each be a `Loader`.

    A loader decides the batch size, the order and the collation, so the training arguments about
    those don't apply to it. Checkpoints hold its state, and a resumed run reads no earlier record.
    Evaluation and prediction take each record once, on any number of ranks.

    Parameters
    ----------
    model, args, data_collator, train_dataset, *others, **options
        Those of `transformers.Trainer`.

    Examples
    --------
    >>> import transformers
    >>> from fastload.torch import Loader
    >>> from fastload.transformers import Trainer, causal_inputs
    >>> config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=8, vocab_size=64)
    >>> model = transformers.GPT2LMHeadModel(config)
    >>> rows = fl.open({"input_ids": fl.Ragged(np.arange(64), range(0, 65, 4))}).pack(8)
    >>> args = transformers.TrainingArguments("run", use_cpu=True, disable_tqdm=True)
    >>> trainer = Trainer(model, args, train_dataset=Loader(rows, 2, transform=causal_inputs))
    >>> trainer.remove_callback(transformers.PrinterCallback)
    >>> trainer.train().global_step
    12
    """

    _evaluation: Evaluation | None = None
    _has_tried_packing = False

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        *others: Any,
        **options: Any,
    ) -> None:
        # transformers would ask a loader for its length, which it doesn't give under Accelerate.
        records = train_dataset._dataset if isinstance(train_dataset, Loader) else train_dataset
        super().__init__(model, args, data_collator, records, *others, **options)
        self.train_dataset = train_dataset
        self.add_callback(FastloadState)

    def _check(self, loader: Loader) -> None:
        collator = self.data_collator
        is_default = collator is transformers.default_data_collator
        if not is_default and not isinstance(collator, transformers.DataCollatorWithPadding):
            raise ValueError(
                "a Loader makes whole batches, so data_collator would never run. Do its work in "
                "the loader's transform, with causal_inputs for packed rows, or with fl.Pad."
            )
        if self.get_sp_size() > 1:
            raise ValueError("DeepSpeed's sequence parallelism works only with torch's DataLoader")
        ranks = self.args.world_size // (self.get_tp_size() * self.get_cp_size())
        if loader._ranks()[1] != ranks:
            raise ValueError(
                f"the Trainer has {ranks} data-parallel ranks, but the Loader splits its records "
                f"among {loader._ranks()[1]}. Give it the data-parallel group as group=."
            )

    def get_train_dataloader(self) -> Any:
        loader = self.train_dataset
        if not isinstance(loader, Loader):
            return super().get_train_dataloader()
        self._check(loader)
        if loader._options.pad_last or (loader._ranks()[1] > 1 and not loader._options.drop_last):
            raise ValueError(
                "the last step would train on fillers or on an empty batch. Give the training "
                "Loader drop_last=True."
            )
        if self.args.auto_find_batch_size:
            raise ValueError("auto_find_batch_size can't change the batch_size of a Loader")
        return TrainingSteps(loader, self.args)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainingSteps):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_total_train_batch_size(self, args: Any) -> int:
        if not isinstance(loader := self.train_dataset, Loader):
            return int(super().get_total_train_batch_size(args))
        return records_per_update(loader, args)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        values = super().set_initial_training_values(args, dataloader)
        if not (isinstance(dataloader, TrainingSteps) and dataloader.updates):
            return values
        _, *unchanged, max_steps = values
        *whole, last = dataloader.updates
        if args.max_steps <= 0:
            max_steps = sum(whole) + ceil(last * (args.num_train_epochs - len(whole)))
        return len(dataloader.updates), *unchanged, max_steps

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        loader = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(loader, str):
            loader = self.eval_dataset[loader]
        if isinstance(loader, Loader):
            return self.get_test_dataloader(loader)
        return super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            return super().get_test_dataloader(test_dataset)
        self._check(test_dataset)
        return Evaluation(test_dataset, self.accelerator)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        arguments = (dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if not isinstance(dataloader, Evaluation):
            return super().evaluation_loop(*arguments)
        usual: Any = self.gather_function
        given: Any = self.args
        self.args: Any = copy(given)
        # Each rank's loss is then the mean of its own batch, whatever the model does.
        self.args.average_tokens_across_devices = False
        self._evaluation = dataloader
        self.gather_function: Any = dataloader.gather
        try:
            output = super().evaluation_loop(*arguments)
        finally:
            self._evaluation = None
            self.gather_function = usual
            self.args = given
        # A mean of the batches' means would depend on the batch size and the number of ranks.
        if dataloader.loss is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = dataloader.loss
        return output

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._try_packing(model, inputs)
        return super().training_step(model, inputs, *args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._try_packing(model, inputs)
        evaluation = self._evaluation
        if evaluation is None:
            return super().prediction_step(model, inputs, *args, **kwargs)
        # This counts the labels that the loss is a mean of, if it can tell.
        _, labels = self.get_batch_samples(iter([inputs]), 1, self.args.device)
        weight = evaluation.records
        if weight and labels is not None:
            weight = labels.float().mean().item()
        result = super().prediction_step(model, inputs, *args, **kwargs)
        if result[0] is not None:
            evaluation.add_loss(result[0].item(), weight)
        return result

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        if self._evaluation is not None and num_items_in_batch is not None:
            # transformers has divided it as if the tensor-parallel ranks had added theirs up.
            num_items_in_batch = num_items_in_batch * self.get_tp_size()
        return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)

    def _try_packing(self, model: Any, inputs: Any) -> None:
        is_packed = "position_ids" in inputs and inputs.get("use_cache") is False
        if is_packed and "input_ids" in inputs and not self._has_tried_packing:
            require_documents_apart(model, len(inputs["input_ids"]), self.args)
            self._has_tried_packing = True

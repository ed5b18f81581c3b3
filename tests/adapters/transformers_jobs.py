"""transformers' Trainer on two ranks. The jobs fork from one launch, since the imports are slow."""

import numpy as np
import torch
import transformers
from jobs import Rows, die_together, note, on_two_ranks

import fastload as fl
import fastload.transformers
from fastload.torch import Loader

# A row's first token is its number.
TOKENS = np.random.default_rng(0).integers(0, 40, (40, 6))
TOKENS[:, 0] = np.arange(40)
LABELS = np.where(np.arange(6) <= np.arange(40)[:, None] % 5 + 1, TOKENS, -100)


class Noting:
    def training_step(self, model, inputs, *others):
        if self.state.global_step == self.dies_at:
            die_together()
        rate, weight = self.lr_scheduler.get_last_lr()[0], self.model.lm_head.weight.sum().item()
        rows = inputs["input_ids"][:, 0].tolist()
        note(self.job, "steps", [rows, rate, model.require_backward_grad_sync, weight])
        return super().training_step(model, inputs, *others)


class Theirs(Noting, transformers.Trainer):
    def _get_train_sampler(self, dataset):
        return Rows()


class Ours(Noting, fastload.transformers.Trainer):
    pass


def train(job, dies_at=None, resume=None):
    torch.manual_seed(0)
    # It has no dropout, which would differ, since a DataLoader draws from torch's generator.
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 40}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    args = transformers.TrainingArguments(
        job,
        use_cpu=True,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        gradient_accumulation_steps=2,
        learning_rate=0.01,
        eval_strategy="epoch",
        save_steps=dies_at or 100,
        disable_tqdm=True,
    )
    records = fl.open({"input_ids": TOKENS, "labels": LABELS})
    if job == "torch":
        kind, train_set = Theirs, [records[row] for row in range(40)]
        validation = train_set[:9]
    else:
        kind, train_set = Ours, Loader(records, 4, shuffle=True, seed=1, drop_last=True)
        # The last step has no record for rank 1.
        validation = Loader(records.select(range(9)), 4, drop_last=False)

    def metrics(results):
        note(job, "validation", results.label_ids[:, 0].tolist())
        return {}

    trainer = kind(model, args, None, train_set, validation, compute_metrics=metrics)
    trainer.job, trainer.dies_at = job, dies_at
    trainer.train(resume)
    if job == "fastload":
        found = trainer.predict(validation)
        alone = model(torch.tensor(TOKENS[:9]), labels=torch.tensor(LABELS[:9]))
        note(job, "loss", [found.metrics["test_loss"], alone.loss.item()])
        note(job, "logits", float(np.abs(found.predictions - alone.logits.detach().numpy()).max()))


if __name__ == "__main__":
    # Each child would otherwise import these again.
    torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    assert transformers.LlamaForCausalLM
    on_two_ranks(train, "torch")
    on_two_ranks(train, "fastload")
    # These are the optimizer's steps, of which an epoch has 3.
    for step, batches in {4: 7, 6: 10}.items():
        on_two_ranks(train, f"{batches}-killed", step)
        on_two_ranks(train, f"{batches}-resumed", None, f"{batches}-killed/checkpoint-{step}")

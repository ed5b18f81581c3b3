"""Lightning jobs on two ranks. They share one launch, since the imports are slow."""

import contextlib
import os

import lightning
import numpy as np
import torch
from jobs import EPOCHS, Rows, die_together, loaders, meet, note, on_two_ranks
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy
from torch.utils.data import BatchSampler, DataLoader

from fastload._core import machine


class MeetsInAFile(DDPStrategy):
    def setup_distributed(self):
        self.set_world_ranks()
        meet(self.lightning_module.job, self.global_rank, self.world_size)
        super().setup_distributed()


class Model(lightning.LightningModule):
    def __init__(self, job, dies_at):
        super().__init__()
        self.job, self.dies_at, self.layer = job, dies_at, torch.nn.Linear(1, 1)

    def training_step(self, rows):
        if self.global_step == self.dies_at:
            die_together()
        note(self.job, "train", [self.current_epoch, rows.tolist()])
        return self.layer(rows.float()[:, None]).mean()

    def on_train_start(self):
        note(self.job, "threads", machine.available_cpus())

    def validation_step(self, batch):
        everyone = self.all_gather(batch)
        if not self.trainer.sanity_checking:
            note(self.job, "validation", everyone["data"][everyone["valid"]].tolist())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def fit(job, launch="fork", *, saves=None, dies_at=None, resume=None, **options):
    train, validation = loaders()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=MeetsInAFile(start_method=launch),
        max_epochs=EPOCHS,
        callbacks=[ModelCheckpoint(job, "{step}", save_top_k=-1, **saves)] if saves else [],
        enable_checkpointing=bool(saves),
        enable_progress_bar=False,
        enable_model_summary=False,
        logger=False,
        **options,
    )
    trainer.fit(Model(job, dies_at), train, validation, ckpt_path=resume)


def kill_and_resume(job, step, saves, **options):
    with contextlib.suppress(torch.multiprocessing.ProcessExitedException):
        fit(f"{job}-killed", saves=saves, dies_at=step, **options)
    fit(f"{job}-resumed", resume=f"{job}-killed/step={step}.ckpt", **options)


class Scheduled(Model):
    """Sizes its schedule as the manual says, and notes all that a step is given."""

    def training_step(self, rows):
        if self.global_step == self.dies_at:
            die_together()
        rate, weight = self.lr_schedulers().get_last_lr()[0], self.layer.weight.item()
        syncs = self.trainer.model.require_backward_grad_sync
        note(self.job, "steps", [rows.tolist(), rate, syncs, weight])
        return self.layer(rows.float()[:, None]).mean()

    def configure_optimizers(self):
        optimizer, total = super().configure_optimizers(), self.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / total)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Dealt(BatchSampler):
    def __len__(self):
        return 5

    def __iter__(self):
        return iter(list(super().__iter__())[torch.distributed.get_rank() :: 2])


def scheduled(job, dies_at=None, resume=None):
    torch.manual_seed(0)
    train = loaders()[0]
    if job == "torch":
        train = DataLoader(np.arange(40), batch_sampler=Dealt(Rows(), 4, True))
    saves = ModelCheckpoint(job, "{step}", save_top_k=-1, every_n_train_steps=1)
    options = {"accumulate_grad_batches": 2, "use_distributed_sampler": False}
    trainer = quiet(DDPStrategy(), callbacks=[saves], limit_val_batches=0, **options)
    trainer.fit(Scheduled(job, dies_at), train, ckpt_path=resume)


class Split(Model):
    def configure_model(self):
        pass


def model_parallel(job, data_parallel_size):
    strategy = ModelParallelStrategy(data_parallel_size, 2 // data_parallel_size)
    trainer = quiet(strategy, enable_checkpointing=False, limit_val_batches=0)
    trainer.fit(Split(job, None), loaders()[0])


def quiet(strategy, **options):
    options |= {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(
        accelerator="cpu", devices=2, strategy=strategy, max_epochs=EPOCHS, **options
    )


def fork_and_spawn():
    # The first optimizer imports much of torch, which each child would otherwise do again.
    torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
    on_two_ranks(model_parallel, "tensor-parallel", 1)
    on_two_ranks(model_parallel, "data-parallel", 2)
    on_two_ranks(scheduled, "torch")
    on_two_ranks(scheduled, "fastload")
    # These are the optimizer's steps, of which an epoch has 3.
    for step, batches in {4: 7, 6: 10}.items():
        on_two_ranks(scheduled, f"{batches}-killed", step)
        on_two_ranks(scheduled, f"{batches}-resumed", None, f"{batches}-killed/step={step}.ckpt")
    fit("fork")
    fit("limited", limit_train_batches=2)
    kill_and_resume("middle", 7, {"every_n_train_steps": 1})
    kill_and_resume("last-step", 10, {"every_n_train_steps": 1})
    kill_and_resume("validation-end", 10, {"save_on_train_epoch_end": False})
    kill_and_resume("epoch-end", 10, {"save_on_train_epoch_end": True})
    kill_and_resume("limited", 4, {"save_on_train_epoch_end": False}, limit_train_batches=2)
    fit("spawn", "spawn")


if __name__ == "__main__":
    # The last job starts this script again as its second rank.
    if "LOCAL_RANK" not in os.environ:
        fork_and_spawn()
    fit("popen", "popen")

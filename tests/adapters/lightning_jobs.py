"""Lightning jobs on two ranks. They share one launch, since the imports are slow."""

import contextlib
import os

import lightning
import torch
from jobs import EPOCHS, die_together, loaders, meet, note
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy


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


def fork_and_spawn():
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

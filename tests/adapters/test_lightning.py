"""Lightning in one process: each kind of checkpoint resumes with the batches of an unbroken run."""

import numpy as np
import pytest

import fastload as fl

lightning = pytest.importorskip("lightning")

import torch  # noqa: E402
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint  # noqa: E402
from lightning.pytorch.utilities import CombinedLoader  # noqa: E402

from fastload.torch import Loader  # noqa: E402

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
EVERY_STEP = {"every_n_train_steps": 1}
EPOCH_END = {"save_on_train_epoch_end": True}


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Model(lightning.LightningModule):
    def __init__(self, estimates=False, fails_at=None):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []
        self.estimates, self.fails_at = estimates, fails_at

    def training_step(self, batch):
        if self.global_step == self.fails_at:
            raise MemoryError
        parts = batch if isinstance(batch, list) else [batch]
        self.seen.append([part if part is None else part.tolist() for part in parts])
        return self.layer.weight.sum()

    def configure_optimizers(self):
        if self.estimates:
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.01)


def fit(train, model=None, *, saves=None, resume=None, callbacks=(), **options):
    callbacks = (
        [*callbacks, ModelCheckpoint(".", "{step}", save_top_k=-1, **saves)]
        if saves
        else [*callbacks]
    )
    options |= {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=3,
        callbacks=callbacks,
        enable_checkpointing=bool(callbacks),
        **options,
    )
    model = model or Model()
    trainer.fit(model, train, ckpt_path=resume)
    return model.seen


def loader(length=20, batch_size=4):
    return Loader(fl.open(np.arange(length)), batch_size, shuffle=True)


def two(mode):
    return lambda: CombinedLoader([loader(), loader(8)], mode)


@pytest.mark.parametrize("estimates", [False, True], ids=["plain", "estimated_stepping_batches"])
@pytest.mark.parametrize(
    "make", [loader, two("max_size_cycle"), two("max_size")], ids=["one", "cycled", "runs out"]
)
@pytest.mark.parametrize(
    ("saves", "steps"), [(EVERY_STEP, range(5, 11)), (EPOCH_END, [5, 10])], ids=["step", "epoch"]
)
def test_resume_gives_the_batches_of_an_unbroken_run(make, estimates, saves, steps):
    whole = fit(make(), Model(estimates), saves=saves)
    assert len(whole) == 15
    for step in steps:
        assert fit(make(), Model(estimates), resume=f"step={step}.ckpt") == whole[step:], step


def test_step_that_failed_gets_its_batch_again():
    with pytest.raises(MemoryError):
        fit(loader(), Model(fails_at=7), callbacks=[OnExceptionCheckpoint(".", "failed")])
    assert fit(loader(), resume="failed.ckpt") == fit(loader())[7:]


@pytest.mark.parametrize("batch_size", [2, 5, 10])
def test_another_batch_size_inside_an_epoch_is_refused(batch_size):
    fit(loader(), saves=EVERY_STEP)
    with pytest.raises(ValueError, match="Keep batch_size times the number of ranks"):
        fit(loader(batch_size=batch_size), resume="step=8.ckpt")


@pytest.mark.parametrize("batch_size", [2, 10])
@pytest.mark.parametrize("saves", [EPOCH_END, EVERY_STEP], ids=["epoch", "last step"])
def test_another_batch_size_after_an_epoch_loses_nothing(saves, batch_size):
    fit(loader(), saves=saves)
    if saves is EVERY_STEP and batch_size == 2:
        with pytest.raises(ValueError, match="the next epoch has 10"):
            fit(loader(batch_size=2), resume="step=5.ckpt")
    else:
        wanted = fit(loader(batch_size=batch_size))[20 // batch_size :]
        assert fit(loader(batch_size=batch_size), resume="step=5.ckpt") == wanted


def test_overfit_batches_repeats_the_batches_that_a_dataloader_does():
    train = loader()
    theirs = fit(torch.utils.data.DataLoader(np.arange(20), 4, shuffle=True), overfit_batches=2)
    assert fit(train, overfit_batches=2) == theirs == [[[0, 1, 2, 3]], [[4, 5, 6, 7]]] * 3
    assert train.state_dict()["shuffle"] == "global"


class Uneven(Model):
    """Each epoch of a mix has other records, and so needs its own number of batches."""

    def __init__(self):
        super().__init__()
        lengths = [3, 1, 7, 2, 1, 1, 8, 5, 4, 6, 2, 7]
        documents = fl.open({"x": fl.Ragged(np.arange(47), np.cumsum([0, *lengths]))})
        mixed = fl.mix([documents], [1], length=5).convert({"x": fl.Pad()})
        self.loader = Loader(mixed, 8, by_length="x", max_tokens=10, transform=lambda b, _: b["x"])

    def train_dataloader(self):
        self.loader.set_epoch(self.current_epoch)
        return self.loader


def test_epochs_of_uneven_length_are_whole_or_refused():
    reference, reloading = Uneven().loader, {"reload_dataloaders_every_n_epochs": 1}
    epochs = [[[batch.tolist()] for batch in reference] for _ in range(3)]
    assert len(set(map(len, epochs))) > 1
    wanted = [batch for epoch in epochs for batch in epoch]
    assert fit(None, Uneven(), saves=EVERY_STEP, **reloading) == wanted
    first = len(epochs[0])
    with pytest.raises(ValueError, match=f"the next epoch has {len(epochs[1])}"):
        fit(None, Uneven(), resume=f"step={first}.ckpt", **reloading)
    for step in set(range(1, len(wanted))) - {first}:
        assert fit(None, Uneven(), resume=f"step={step}.ckpt", **reloading) == wanted[step:], step
    with pytest.raises(ValueError, match="reload_dataloaders_every_n_epochs=1"):
        fit(None, Uneven())

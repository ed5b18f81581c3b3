"""Fine-tune distilgpt2 on conversations packed whole, on two ranks, through a kill and a resume.

    python examples/fine_tune_chats.py

It downloads the model (350 MB) from the Hugging Face Hub. `tokenize` and `train` are the parts to
copy; the rest stands in for torchrun and a cluster's scheduler. Linux only.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import transformers
from transformers import AutoTokenizer, GPT2LMHeadModel

import fastload as fl
from fastload.torch import Loader
from fastload.transformers import Trainer, causal_inputs

MODEL = "distilbert/distilgpt2"
STEPS, KILLED_AFTER = 4, 2


def tokenize(path: Path) -> None:
    """Save conversations with labels of -100 for the question, so that only answers count."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens, labels, offsets = [], [], [0]
    for count in range(40):
        numbers = ", ".join(str(number) for number in range(1, count % 7 + 3))
        question = tokenizer.encode(f"User: Count to {count % 7 + 2}.\nAssistant:")
        answer = tokenizer.encode(f" {numbers}.{tokenizer.eos_token}")
        tokens += question + answer
        labels += [-100] * len(question) + answer
        offsets.append(len(tokens))
    columns = {"input_ids": tokens, "labels": labels}
    fl.save(path, {name: fl.Ragged(np.array(each), offsets) for name, each in columns.items()})


def train(chats: Path, output: Path, callbacks: list[transformers.TrainerCallback]) -> None:
    """Train, from the last checkpoint in `output` if there is one."""
    rows = fl.open(chats).pack(48, whole=True)
    loader = Loader(rows, 1, shuffle=True, drop_last=True, transform=causal_inputs)

    # Only the last block learns, which keeps this quick on a processor.
    model = GPT2LMHeadModel.from_pretrained(MODEL).requires_grad_(False)
    model.transformer.h[-1].requires_grad_(True)
    args = transformers.TrainingArguments(
        output,
        max_steps=STEPS,
        save_steps=KILLED_AFTER,
        learning_rate=1e-3,
        use_cpu=True,
        disable_tqdm=True,
    )
    trainer = Trainer(model, args, train_dataset=loader, callbacks=callbacks)
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=any(output.glob("checkpoint-*")))


class KillAfterSave(transformers.TrainerCallback):
    def on_save(self, *args: object, **kwargs: object) -> None:
        dist.barrier()
        os.kill(os.getpid(), signal.SIGKILL)


def run_rank(rank: int, meeting_point: Path, chats: Path, output: Path, kill: bool) -> None:
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting_point.as_uri(), rank=rank, world_size=2)
    train(chats, output, [KillAfterSave()] if kill else [])
    dist.barrier()


def run_job(name: str, chats: Path, output: Path, *, kill: bool = False) -> None:
    arguments = (chats.with_name(f"{name}.group"), chats, output, kill)
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=run_rank, args=(rank, *arguments)) for rank in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    print(f"{name}: exit codes {[process.exitcode for process in processes]}", flush=True)


def same_weights(*checkpoints: Path) -> bool:
    first, second = (fl.load(each / "model.safetensors") for each in checkpoints)
    return all(np.array_equal(first[name], second[name]) for name in first)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        chats, unbroken, broken = folder / "chats.tfrecord", folder / "unbroken", folder / "broken"
        tokenize(chats)
        run_job("unbroken", chats, unbroken)
        run_job("killed", chats, broken, kill=True)
        run_job("resumed", chats, broken)
        wanted = unbroken / f"checkpoint-{STEPS}"
        if same_weights(broken / f"checkpoint-{KILLED_AFTER}", wanted):
            sys.exit("The last steps changed nothing.")
        if not same_weights(broken / f"checkpoint-{STEPS}", wanted):
            sys.exit("The resumed run ended with other weights.")
    print("The resumed run ended with the weights of the unbroken one, bit for bit.")


if __name__ == "__main__":
    main()

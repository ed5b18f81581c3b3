"""Checkpoints: to numpy, into a model, in very many small tensors, and from a cold cache."""

import json
from collections.abc import Iterator
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.random import Generator

import fastload as fl
import machine
from contest import Contest
from inputs import Inputs
from numpy_peers import fresh_floor
from report import Report

SLACK_MIB = 32
# The inputs and outputs of each matrix in a layer, in widths of the model.
LAYER = {"qkv": (1, 3), "mix": (1, 1), "up": (1, 4), "down": (4, 1)}
Shapes = dict[str, tuple[int, ...]]
needs_linux = pytest.mark.skipif(not machine.LINUX, reason="needs posix_fadvise and /proc")


def gpt2_shapes(inputs: Inputs) -> Shapes:
    """Those of GPT-2's 124 million parameters."""
    width = 24 if inputs.shrink > 1 else 768
    shapes: Shapes = {"wte": (inputs.size(50_257), width), "wpe": (1024, width)}
    for layer in range(12):
        for name, (ins, outs) in LAYER.items():
            shapes[f"h.{layer}.{name}.weight"] = (ins * width, outs * width)
            shapes[f"h.{layer}.{name}.bias"] = (outs * width,)
        shapes |= {f"h.{layer}.norm.{k}": (width,) for k in range(4)}
    return shapes


def checkpoint(inputs: Inputs, name: str, shapes: Shapes) -> Path:
    def content(rng: Generator) -> Iterator[Any]:
        entries, stop = {}, 0
        for key, shape in shapes.items():
            start, stop = stop, stop + 4 * prod(shape)
            entries[key] = {"dtype": "F32", "shape": shape, "data_offsets": [start, stop]}
        text = json.dumps(entries).encode()
        text += b" " * (-len(text) % 8)
        yield len(text).to_bytes(8, "little") + text
        yield from (rng.random(shape, np.float32) for shape in shapes.values())

    return inputs._file(f"{name}.safetensors", content)


def state_dict(shapes: Shapes) -> dict[str, Any]:
    torch = pytest.importorskip("torch")
    return {name: torch.ones(shape, dtype=torch.bfloat16) for name, shape in shapes.items()}


def ours_into(path: Path, state: dict[str, Any]) -> Any:
    return fl.load(path, convert="bfloat16", out=state)


def peer_into(path: Path, state: dict[str, Any]) -> Any:
    for name, tensor in pytest.importorskip("safetensors.torch").load_file(path).items():
        state[name].copy_(tensor)
    return state


def as_bits(state: dict[str, Any]) -> dict[str, Any]:
    torch = pytest.importorskip("torch")
    return {name: tensor.view(torch.int16).numpy() for name, tensor in state.items()}


def to_numpy(contest: Contest, workload: str, path: Path, **options: Any) -> None:
    load_file = pytest.importorskip("safetensors.numpy").load_file
    peers = {"safetensors.numpy.load_file": partial(load_file, path)}
    contest.compare(workload, partial(fl.load, path), peers, **options)


def into_model(contest: Contest, workload: str, path: Path, shapes: Shapes, **options: Any) -> None:
    ours = partial(ours_into, path, state_dict(shapes))
    peers = {"safetensors.torch.load_file, copy_": partial(peer_into, path, state_dict(shapes))}
    contest.compare(workload, ours, peers, view=as_bits, **options)


@pytest.fixture
def gpt2(inputs: Inputs) -> Path:
    return checkpoint(inputs, "gpt2", gpt2_shapes(inputs))


def test_safetensors_numpy(contest: Contest, gpt2: Path) -> None:
    to_numpy(contest, "safetensors, 498 MB, to numpy", gpt2, target=3, floor=fresh_floor)


def test_safetensors_model(contest: Contest, inputs: Inputs, gpt2: Path) -> None:
    workload = "safetensors, 498 MB, into a bfloat16 model"
    into_model(contest, workload, gpt2, gpt2_shapes(inputs), target=1)


@pytest.mark.parametrize("model", [False, True], ids=["numpy", "model"])
def test_safetensors_small(contest: Contest, inputs: Inputs, model: bool) -> None:
    shapes: Shapes = {f"expert.{k}.weight": (16, 16) for k in range(inputs.size(50_000))}
    path, workload = checkpoint(inputs, "small", shapes), "50,000 tensors of 1 KiB"
    if model:
        into_model(contest, f"{workload}, into a bfloat16 model", path, shapes, target=1)
    else:
        to_numpy(contest, f"{workload}, to numpy", path, target=1)


@needs_linux
def test_safetensors_cold(contest: Contest, inputs: Inputs, gpt2: Path) -> None:
    workload = "safetensors, 498 MB, into a bfloat16 model, cold cache"
    into_model(contest, workload, gpt2, gpt2_shapes(inputs), before=partial(machine.evict, gpt2))


def peak(path: Path, shapes: Shapes | None, ours: bool) -> float:
    """MiB that a load adds to its process. Pages of a mapped file count."""
    load = fl.load if ours else pytest.importorskip("safetensors.numpy").load_file
    if shapes:
        pytest.importorskip("safetensors.torch")
        load = partial(ours_into if ours else peer_into, state=state_dict(shapes))
    baseline = machine.resident_mib()
    load(path)
    return machine.peak_resident_mib() - baseline


@needs_linux
@pytest.mark.parametrize("model", [False, True], ids=["numpy", "model"])
def test_safetensors_memory(report: Report, inputs: Inputs, gpt2: Path, model: bool) -> None:
    pytest.importorskip("safetensors.torch" if model else "safetensors")
    shapes = gpt2_shapes(inputs) if model else None
    ours, peer = (machine.in_new_process(peak, gpt2, shapes, each) for each in (True, False))
    limit = SLACK_MIB + (0 if model else gpt2.stat().st_size / machine.MIB)
    what = f"Peak memory of load: safetensors {'into a model' if model else 'to numpy'}"
    report.note(what, ours, "MiB", limit, f"safetensors: {peer:,.0f} MiB")

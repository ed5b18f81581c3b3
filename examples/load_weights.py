"""Fill a model from a sharded checkpoint, casting on the way, and read one rank's part of it."""

import json
import tempfile
from pathlib import Path

import numpy as np
import torch

import fastload as fl
from fastload.torch import load_into


def new_model() -> torch.nn.Module:
    model = torch.nn.Sequential(
        torch.nn.Embedding(1000, 64), torch.nn.Linear(64, 64), torch.nn.Linear(64, 1000, bias=False)
    )
    model[2].weight = model[0].weight
    return model


def write_checkpoint(folder: Path, model: torch.nn.Module) -> Path:
    """A shard for each tensor, and their index. The tied weight is stored only once."""
    files = {}
    for number, (name, tensor) in enumerate(model.named_parameters()):
        files[name] = f"model-{number}.safetensors"
        fl.save(folder / files[name], {name: tensor})
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    return index


def main() -> None:
    trained, model = new_model(), new_model().to(torch.bfloat16)
    with tempfile.TemporaryDirectory() as name:
        index = write_checkpoint(Path(name), trained)

        load_into(model, index)
        tokens = torch.arange(10)
        assert torch.equal(model(tokens), trained.to(torch.bfloat16)(tokens))
        print(f"filled {len(model.state_dict())} tensors in place; the outputs are equal")

        part = fl.load(index, fields="1.weight", rows=np.s_[:, 32:])
        print(f"the second of two ranks read {part.shape} {part.dtype}")


if __name__ == "__main__":
    main()

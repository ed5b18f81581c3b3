"""`fastload.torch.load` and `load_into`: `load`, into new tensors or into a model's own."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from fastload._api import load as arrays
from fastload._values import types
from fastload._values.floats import is_float
from fastload._values.tensors import tensor_of, torch_module
from fastload._weights.models import ModelTarget, Rename
from fastload._weights.modules import state_of
from fastload._weights.targets import TORCH_DEVICE

__all__ = ["load", "load_into"]


def load(
    source: types.Source,
    *,
    device: types.Device | str | int | None = None,
    **load_options: Unpack[types.LoadOptions],
) -> Any:
    """As `fastload.load`, but numeric arrays arrive as tensors, without a copy.

    bfloat16 and the 8-bit floats don't need ml_dtypes. `Ragged` columns stay as they are.

    Parameters
    ----------
    source
        As for `fastload.load`.
    device
        Where new tensors go; by default, the CPU. A checkpoint reaches an accelerator through a
        small pinned buffer, and is never in the CPU's memory as a whole.
    **load_options
        Those of `fastload.load`. What is given as `out` is returned as it is.

    Examples
    --------
    >>> import fastload.torch
    >>> fl.save("model.safetensors", {"bias": np.ones(2, "float32")})
    >>> fastload.torch.load("model.safetensors", convert="bfloat16")
    {'bias': tensor([1., 1.], dtype=torch.bfloat16)}
    """
    target = torch_module().device("cpu" if device is None else device)
    out = load_options.get("out")
    token = TORCH_DEVICE.set(target)
    try:
        result = arrays.load(source, **load_options)
    finally:
        TORCH_DEVICE.reset(token)
    given = set(map(id, out.values() if isinstance(out, Mapping) else [out]))

    def moved(value: Any) -> Any:
        if id(value) in given or not isinstance(value, np.ndarray):
            return value
        if value.dtype.kind not in "biuc" and not is_float(value.dtype):
            return value
        return tensor_of(value) if target.type == "cpu" else tensor_of(value).to(target)

    return {n: moved(v) for n, v in result.items()} if isinstance(result, dict) else moved(result)


def load_into(
    model: types.Module,
    source: types.Source,
    *,
    strict: bool = True,
    rename: Rename = None,
    **load_options: Unpack[types.LoadOptions],
) -> tuple[list[str], list[str]]:
    """Fill a module's own parameters and buffers from a checkpoint, each in its own dtype.

    Names and shapes are compared before anything is written. Tied weights need only one stored
    tensor. Of a `DTensor`, each rank reads its own shard, and the ranks don't communicate.

    Parameters
    ----------
    model : torch.nn.Module
        It may be sharded by `fully_shard` or tensor parallelism. One that has meta tensors, or is
        wrapped in `FullyShardedDataParallel`, is an error.
    source
        A safetensors file, a checkpoint's index or folder, or any other source of named arrays.
    strict
        Whether a name that only one side has is an error. Shapes must agree in any case, and at
        least one name must match.
    rename
        A function or a dict that gives the model's name for a stored one, or None to leave that
        tensor out. Names that a dict lacks stay as they are.
    **load_options
        Those of `fastload.load`, except `fields`, `rows`, `convert` and `out`.

    Returns
    -------
    missing : list of str
        The names in the model that were not filled.
    unexpected : list of str
        The stored names that the model has no place for.

    Examples
    --------
    >>> import torch
    >>> from fastload.torch import load_into
    >>> fl.save("model.safetensors", {"head.weight": np.ones((1, 2), "float32")})
    >>> model = torch.nn.Linear(2, 1, dtype=torch.bfloat16)
    >>> load_into(model, "model.safetensors", rename={"head.weight": "weight"}, strict=False)
    (['bias'], [])
    >>> model.weight.tolist()
    [[1.0, 1.0]]
    """
    for option in "fields", "rows", "convert", "out":
        if option in load_options:
            raise TypeError(
                f"load_into takes no {option}, since the model decides what is read, and as which "
                "dtype. To leave a tensor out, rename it to None."
            )
    if not (callable(rename) or isinstance(rename, Mapping | None)):
        raise TypeError(f"rename is a function or a dict, not {type(rename).__name__}")
    target: Any = ModelTarget(model, state_of(model), strict, rename)
    load_options["out"] = target
    missing, unexpected = arrays.load(source, **load_options)
    return missing, unexpected


load.__module__ = load_into.__module__ = "fastload.torch"

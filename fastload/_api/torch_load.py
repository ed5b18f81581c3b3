"""`fastload.torch.load`: `load`, with tensors for arrays."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from fastload._api import load as arrays
from fastload._values import types
from fastload._values.floats import is_float
from fastload._values.tensors import tensor_of, torch_module
from fastload._weights.targets import TORCH_DEVICE

__all__ = ["load"]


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


load.__module__ = "fastload.torch"

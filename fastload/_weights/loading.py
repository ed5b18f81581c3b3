"""Which loads are read field by field."""

from collections.abc import Mapping
from typing import Any

from fastload._dataset.planning import Opened
from fastload._formats.safetensors.checkpoint import Checkpoint
from fastload._values.tensors import is_on_accelerator
from fastload._weights.checkpoints import CheckpointLoad
from fastload._weights.fieldwise import FieldLoad
from fastload._weights.models import ModelLoad, ModelTarget
from fastload._weights.targets import require_whole


def fieldwise_load(opened: Opened, rows: Any, out: Any) -> type[FieldLoad | ModelLoad] | None:
    """The kind of load that is needed, or None if the same rows of every field go to arrays."""
    if isinstance(out, ModelTarget):
        return ModelLoad
    if isinstance(opened.fields, Checkpoint):
        return CheckpointLoad
    targets = out.values() if isinstance(out, Mapping) else [out]
    for target in targets:
        require_whole(target)
    if isinstance(rows, tuple | Mapping) or any(map(is_on_accelerator, targets)):
        return FieldLoad
    return None

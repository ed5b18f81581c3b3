"""What Accelerate expects of a loader. Its `prepare` passes a `Loader` over without telling it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


def _state_module() -> Any:
    """`accelerate.state`, if this process has made an `Accelerator`."""
    module = sys.modules.get("accelerate.state")
    return module if module and module.is_initialized() else None


def accelerator_processes() -> int:
    """The processes of the `Accelerator`, or 0 if there is none."""
    module = _state_module()
    return module.AcceleratorState().num_processes if module else 0


def ranks_sharing_a_batch() -> int | None:
    """How many neighbouring ranks need the same batch, if the `Accelerator` has a mesh."""
    module = _state_module()
    config = module and getattr(module.AcceleratorState(), "parallelism_config", None)
    return config.tp_size * config.cp_size if config else None


@contextmanager
def announced(remainder: int) -> Iterator[Any]:
    """Begin a loop as Accelerate's own loaders do, and give the status that `accumulate` reads.

    `remainder` is the real records in the last step of all ranks, or -1 to have none trimmed.
    """
    from accelerate.data_loader import DataLoaderStateMixin

    class LoopStatus(DataLoaderStateMixin):  # type: ignore[misc]
        gradient_state = _state_module().GradientState()

    status = LoopStatus()
    status.begin()
    status.remainder = remainder
    try:
        yield status
    finally:
        # A loop that was left may be collected only after Accelerate has cleared its state.
        if status.gradient_state.initialized:
            status.end()

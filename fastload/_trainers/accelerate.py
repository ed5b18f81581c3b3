"""What Accelerate expects of a loader. Its `prepare` passes a `Loader` over without telling it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any


@dataclass(eq=False)
class LoopStatus:
    """What `accumulate` and `gather_for_metrics` read from the loader that is being looped over."""

    # The real records in the last step of all ranks. -1 says to trim nothing.
    remainder: int
    end_of_dataloader: bool = False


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
def announced(status: LoopStatus) -> Iterator[None]:
    """Make `status` that of Accelerate's active loader."""
    state = _state_module().GradientState()
    state.dataloader_references = [*state.dataloader_references, status]
    try:
        yield
    finally:
        # A loop that was left may be collected only after Accelerate has cleared its state.
        if state.initialized:
            others = [each for each in state.dataloader_references if each is not status]
            state.dataloader_references = others

"""Ways of using `Batches` that are allowed, but that seldom train on what the user intends."""

import sys

from fastload._core.rows import RowSource
from fastload._views import Packed, Windows

SAME_EPOCH = (
    "this shuffled epoch is starting for the third time, because each loop over it stopped early, "
    "so the same records come again. Call set_epoch(n) before each loop, or keep one iterator."
)
SAME_IN_EACH_WORKER = (
    "these batches run in one of several DataLoader workers, and each worker gives all of the "
    "records. Use num_workers=0, since batches have threads of their own, or give each worker its "
    "own rank and world_size."
)
BLOCKS_OF_OVERLAPS = (
    'shuffle="blocks" hardly mixes windows that overlap: a batch draws on a few runs of '
    "neighbouring windows, which hold the same values. Use shuffle=True."
)


def among_several_workers() -> bool:
    # A process that hasn't imported torch is no worker of its DataLoader.
    data = sys.modules.get("torch.utils.data")
    worker = data and data.get_worker_info()
    return bool(worker and worker.num_workers > 1)


def has_overlapping_windows(source: RowSource) -> bool:
    # Sharing one value, as a language model's inputs and targets do, does no harm.
    return any(
        isinstance(each, Windows | Packed) and each.size > each.step + 1
        for each in source.lineage()
    )

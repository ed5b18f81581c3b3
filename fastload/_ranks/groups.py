"""Which ranks of `torch.distributed` are to get different records."""

import sys
from math import prod
from typing import Any

from fastload._core.machine import process_group
from fastload._ranks.accelerate import ranks_sharing_a_batch

# What torch calls the groups of the mesh that Lightning's ModelParallelStrategy makes.
LIGHTNING_DATA, LIGHTNING_TENSOR = "mesh_data_parallel", "mesh_tensor_parallel"


def ranks_in(group: Any) -> tuple[int, int]:
    """This process's rank in a process group or a one-dimensional mesh, and that one's size."""
    if hasattr(group, "get_group"):
        if group.ndim != 1:
            raise ValueError(
                f"group is a mesh of {group.ndim} dimensions, {group.mesh_dim_names}. "
                'Pass only the data-parallel one, such as mesh["dp"].'
            )
        group = group.get_group()
    if not hasattr(group, "group_desc"):
        raise TypeError(
            f"group must be a mesh or a process group that this rank belongs to, not {group!r:.60}"
        )
    return group.rank(), group.size()


def data_parallel_ranks() -> tuple[int, int] | None:
    """The data-parallel rank and world size, or None if there is no process group."""
    world = process_group()
    if world is None:
        return None
    rank, size = world
    if sharing := ranks_sharing_a_batch():
        return rank // sharing, size // sharing
    # torch has no public list of its groups. A mesh makes none for a dimension of every rank.
    groups = sys.modules["torch.distributed"].distributed_c10d._world.pg_map
    smaller = {group.group_desc: group for group in groups if group.size() < size}
    if not smaller:
        return world
    sizes = [group.size() for group in smaller.values()]
    is_one_mesh = prod(sizes) == size or sizes == [1]
    if is_one_mesh and smaller.keys() <= {LIGHTNING_DATA, LIGHTNING_TENSOR}:
        return ranks_in(smaller[LIGHTNING_DATA]) if LIGHTNING_DATA in smaller else world
    raise ValueError(
        f"this job has process groups of fewer than its {size} ranks ({', '.join(smaller)}), so "
        "some ranks may need the same batches, as tensor-parallel ones do. Pass group= with the "
        'data-parallel group or mesh, such as mesh["dp"], or group=torch.distributed.group.WORLD '
        "if every rank is to get different records."
    )

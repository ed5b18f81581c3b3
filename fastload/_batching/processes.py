"""Telling whether this process is one of several, each of which would get the same batches."""

from fastload._core.machine import in_dataloader_worker, number_in, process_group

# Where launchers put the number of processes: torchrun and its kin, three kinds of mpirun, and
# srun. One may be started by a later one, so the first that is set decides.
SIZE_VARIABLES = (
    "WORLD_SIZE",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
)


def sign_of_several_ranks() -> str | None:
    """What says that there are several ranks, in words for a message."""
    if group := process_group():
        return f"torch.distributed has {group[1]} ranks" if group[1] > 1 else None
    names = list(SIZE_VARIABLES)
    # An sbatch script has SLURM_NTASKS too, though it is one process. It is always task 0.
    if number_in("SLURM_PROCID"):
        names.append("SLURM_NTASKS")
    for name in names:
        if size := number_in(name):
            return f"{name} is {size}" if size > 1 else None
    return None


def refuse_dataloader_worker() -> None:
    if in_dataloader_worker():
        raise ValueError(
            "batches can't run in a DataLoader worker: each worker would give all of the records, "
            "and start from the same epoch every time. Loop over the batches themselves, which "
            "have threads of their own, or use num_workers=0, or give the DataLoader the dataset."
        )

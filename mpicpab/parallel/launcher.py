"""What the launcher says of this process. It needs no MPI, so it can be asked before anything starts."""

import os

# SLURM comes last, because mpirun inside a job inherits its variables. SLURM_NTASKS is no use: it is
# also set for a serial command in a batch script.
_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def launched_as() -> tuple[int, int]:
    """This process's rank and the number of processes; (0, 1) with no launcher."""
    for rank, size in _VARIABLES:
        if rank in os.environ and size in os.environ:
            return int(os.environ[rank]), int(os.environ[size])
    return 0, 1

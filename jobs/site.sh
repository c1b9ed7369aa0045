# shellcheck shell=bash disable=SC2034
# All that differs from one cluster to the next. Edit it, or point MPICPAB_SITE at a copy.

# jobs/submit gives these to sbatch. They override a script's own, and the command line overrides them.
sbatch_options=(
    # --account=my-project
    # --partition=compute
    # --ntasks-per-node=24
)

# Starts one process for each rank, and takes `-n RANKS`. It must match the MPI library: the mpich
# wheel needs `srun --mpi=pmi2`, Open MPI needs `srun --mpi=pmix`, and each has an `mpirun` of its own.
export MPICPAB_LAUNCHER="srun --kill-on-bad-exit=1 --distribution=block,Pack"

# Runs at the start of each job, and must leave a `python` that has mpicpab.
load_environment() {
    # module load python openmpi
    # source ~/venvs/mpicpab/bin/activate
    :
}

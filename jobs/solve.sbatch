#!/usr/bin/env bash
# `python -m mpicpab.solve ARGUMENTS`
#SBATCH --job-name=mpicpab-solve
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=24
#SBATCH --time=01:00:00

jobs=${MPICPAB_JOBS:-$SLURM_SUBMIT_DIR/jobs}
# shellcheck source=jobs/common.sh
source "$jobs/common.sh" || exit 2
launch -m mpicpab.solve "$@"

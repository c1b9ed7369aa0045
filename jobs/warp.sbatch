#!/usr/bin/env bash
# `python -m mpicpab.warp ARGUMENTS`
#SBATCH --job-name=mpicpab-warp
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=24
#SBATCH --time=01:00:00

jobs=${MPICPAB_JOBS:-$SLURM_SUBMIT_DIR/jobs}
# shellcheck source=jobs/common.sh
source "$jobs/common.sh" || exit 2
launch -m mpicpab.warp "$@"

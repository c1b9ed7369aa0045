#!/usr/bin/env bash
# `python -m scripts.scaling.sweep ARGUMENTS`, each point a step of this job.
#SBATCH --job-name=mpicpab-sweep
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=24
#SBATCH --time=01:00:00

jobs=${MPICPAB_JOBS:-$SLURM_SUBMIT_DIR/jobs}
# shellcheck source=jobs/common.sh
source "$jobs/common.sh" || exit 2
PYTHONPATH=$jobs/..${PYTHONPATH:+:$PYTHONPATH} python -m scripts.scaling.sweep "$@"

#!/usr/bin/env bash
# `python -m mpicpab.infer ARGUMENTS`. Near its time limit the job checkpoints and requeues itself.
#SBATCH --job-name=mpicpab-infer
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=24
#SBATCH --time=01:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

jobs=${MPICPAB_JOBS:-$SLURM_SUBMIT_DIR/jobs} # SLURM runs a copy of this script, in a folder of its own
# shellcheck source=jobs/common.sh
source "$jobs/common.sh" || exit 2
most_requeues=50

# The last --out counts. This one keeps apart jobs that were given none.
launch -m mpicpab.infer --resume --out "run-$SLURM_JOB_ID.h5" "$@"
status=$?

# 75 is a stop with a checkpoint. The launcher may report a signal instead, if it killed the last ranks
# on their way out, or if the warning came before they could catch it.
if [[ $heard != TERM ]] && { ((status == 75)) || { [[ $heard ]] && ((status > 128)); }; }; then
    if ((${SLURM_RESTART_COUNT:-0} < most_requeues)); then
        echo "requeueing job $SLURM_JOB_ID"
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "job $SLURM_JOB_ID was requeued $most_requeues times; submit it again with a longer --time"
    fi
fi
exit "$status"

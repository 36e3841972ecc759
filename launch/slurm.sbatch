#!/bin/bash
# Trains on Slurm with one task a node, each using all of its node's GPUs. From the environment that
# has mast-jax:
#
#   sbatch --nodes=4 --gpus-per-node=8 --cpus-per-task=32 --time=24:00:00 launch/slurm.sbatch \
#       --config audioset:32 --workdir DIR --config.data.path=PREPARED
#
# Five minutes before the time limit, and on preemption, the run saves and is queued again.
#SBATCH --job-name=mast-jax
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=TERM@300
set -u

trap : TERM # This shell must outlive the signal, to see how the run ended.
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
address=$(scontrol show node "$first_node" | grep -oP 'NodeAddr=\K\S+')
export COORDINATOR="$address:$((20000 + SLURM_JOB_ID % 10000))"

# shellcheck disable=SC2016 # Each task expands these for itself.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" bash -c 'exec python -m mast_jax.main "$@" \
    --coordinator "$COORDINATOR" --num-processes "$SLURM_NTASKS" --process-id "$SLURM_PROCID"' \
    mast-jax "$@"
status=$?

# 75 means saved and unfinished. A job that is no longer running was cancelled, or is being
# requeued by Slurm itself.
if [ "$status" -eq 75 ] && [ "$(squeue -h -j "$SLURM_JOB_ID" -o %T)" = RUNNING ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

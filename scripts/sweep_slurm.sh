#!/bin/bash
# One cell of a sweep in each job of a Slurm array. Submit it from the checkout:
#
#   sbatch --array=0-79 scripts/sweep_slurm.sh --config=depth_width:paper --workdir=runs/paper
#
# With no --array, one job runs all the cells in turn. For several nodes a cell, add --nodes=4:
# each node's one task uses all of its GPUs.
#
#SBATCH --job-name=igsm-sweep
#SBATCH --nodes=1 --ntasks-per-node=1 --gpus-per-node=8 --cpus-per-task=32
#SBATCH --time=12:00:00 --requeue --open-mode=append
#SBATCH --signal=TERM@180
set -u

flags=("$@")
job=$SLURM_JOB_ID
if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
  flags+=("--index=$SLURM_ARRAY_TASK_ID")
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID # a plain id can stand for the whole array
fi
if [ "${SLURM_NTASKS:-1}" -gt 1 ]; then flags+=(--distributed); fi

# The warning before the time limit goes to the sweep alone. This script gets SIGTERM only when the
# job is cancelled or preempted, and then Slurm decides whether it runs again.
ended_by_slurm=false
trap 'ended_by_slurm=true' TERM

# srun does not always inherit --cpus-per-task, and would then give a task one core.
srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "${IGSM:-.venv/bin/igsm}" sweep "${flags[@]}"
status=$?
# With --recompute, the job would start afresh each time, and might never end.
if [[ " $* " = *" --recompute "* ]]; then exit $status; fi
# Only 75 means that there is work left for another start. Unusable GPUs give 2.
if [ $status -eq 75 ] && ! $ended_by_slurm; then scontrol requeue "$job"; fi
exit $status

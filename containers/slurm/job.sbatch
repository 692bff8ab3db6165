#!/usr/bin/env bash
# Run asd-bidsapp in Singularity, and requeue the job when it approaches its time limit:
#
#   sbatch [RESOURCES] job.sbatch IMAGE BIDS_DIR OUTPUT_DIR LEVEL [OPTION...]
#
#SBATCH --job-name=asd-bidsapp
#SBATCH --requeue
#SBATCH --signal=B:USR1@60
#SBATCH --open-mode=append
set -euo pipefail

MAX_RESTARTS=5

image=$1
bids_directory=$(realpath -e "$2")
output_directory=$(realpath -m "$3")
shift 3
mkdir -p "$output_directory"

job_id=$SLURM_JOB_ID
if [ -n "${SLURM_ARRAY_TASK_ID:-}" ]; then
    # The last task's SLURM_JOB_ID equals the array's, so requeueing it would requeue every task.
    job_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
    read -ra subjects < <(sed -n "${SLURM_ARRAY_TASK_ID}p" "$ASD_BIDSAPP_TASKS")
    set -- "$@" --participant-label "${subjects[@]}"
fi

# Forward Slurm's resource limits through --cleanenv, with Singularity's and Apptainer's prefixes.
for name in SLURM_CPUS_{PER_TASK,ON_NODE} SLURM_MEM_PER_{NODE,CPU} CUDA_VISIBLE_DEVICES; do
    if [ -v "$name" ]; then
        export "SINGULARITYENV_$name=${!name}" "APPTAINERENV_$name=${!name}"
    fi
done
flags=(--cleanenv --bind "$bids_directory:$bids_directory:ro" --bind "$output_directory")
[ -z "${SLURM_JOB_GPUS:-}" ] || flags+=(--nv)

# Run in the background, because bash runs a trap only between commands.
singularity run "${flags[@]}" "$image" "$bids_directory" "$output_directory" "$@" &
app_pid=$!

# Slurm does not requeue a job at its time limit, so request that on its warning signal, USR1.
requeue_job() {
    if ((${SLURM_RESTART_COUNT:-0} < MAX_RESTARTS)); then
        scontrol requeue "$job_id" || true
    fi
}
trap requeue_job USR1
trap 'kill -TERM "$app_pid" 2>/dev/null || true' TERM
while kill -0 $app_pid 2>/dev/null; do
    wait $app_pid || true # a trap also interrupts this wait
done
wait $app_pid

#!/usr/bin/env bash
# Submit the participant level as a job array, and the group level as a GPU job that waits for it.
# The options are passed to both levels. docs/clusters.md describes the variables below.
set -euo pipefail

: "${DEVICE:=cuda}"
: "${PER_TASK:=10}"
: "${PARTICIPANT_SBATCH:=--cpus-per-task=2 --mem=4G --time=1:00:00}"
: "${GROUP_SBATCH:=--cpus-per-task=8 --mem=32G --time=4:00:00}"

if (($# < 3)); then
    echo "usage: $0 IMAGE BIDS_DIR OUTPUT_DIR [OPTION...]" >&2
    exit 64
fi
job_script=$(dirname "$0")/job.sbatch
image=$(realpath -e "$1")
bids_directory=$(realpath -e "$2")
output_directory=$(realpath -m "$3")
shift 3

subjects=$(find -L "$bids_directory" -maxdepth 1 -type d -name 'sub-*' -printf '%f\n' | sort)
if [ -z "$subjects" ]; then
    echo "$bids_directory has no sub-* directories. Submit job.sbatch directly for each level." >&2
    exit 66
fi

# One directory per submission, so that a later one cannot change a pending array's task list.
mkdir -p "$output_directory/logs"
log_directory=$(mktemp -d "$output_directory/logs/slurm-$(date +%Y%m%d-%H%M%S)-XXX")
chmod --reference="$output_directory/logs" "$log_directory"
export ASD_BIDSAPP_TASKS=$log_directory/tasks.txt
xargs -n "$PER_TASK" <<<"$subjects" >"$ASD_BIDSAPP_TASKS"

read -ra resources <<<"$PARTICIPANT_SBATCH"
array_job_id=$(sbatch --parsable --array="1-$(wc -l <"$ASD_BIDSAPP_TASKS")" \
    --output="$log_directory/participant-%a.log" "${resources[@]}" \
    "$job_script" "$image" "$bids_directory" "$output_directory" participant "$@")
array_job_id=${array_job_id%;*} # a federation appends its cluster's name

# afterany: a failed run must not block the group level, which reports the missing subjects.
read -ra resources <<<"$GROUP_SBATCH"
[[ ! " $* " =~ \ --(apply[-_]model|quality[-_]only)[\ =] ]] || DEVICE=cpu # no training
[ "$DEVICE" = cpu ] || resources=(--gres=gpu:1 "${resources[@]}")
group_job_id=$(sbatch --parsable --dependency="afterany:$array_job_id" \
    --output="$log_directory/group.log" "${resources[@]}" \
    "$job_script" "$image" "$bids_directory" "$output_directory" group --device "$DEVICE" "$@")

echo "Participant level: job $array_job_id. Group level: job ${group_job_id%;*}." \
    "Logs: $log_directory"

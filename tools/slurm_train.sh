#!/usr/bin/env bash
# Train under Slurm. Reads GPUS, GPUS_PER_NODE, CPUS_PER_TASK (per GPU), SRUN_ARGS, PORT and PYTHON.
set -euo pipefail
source "$(dirname -- "$0")/launch.sh"
(($# >= 3)) || exit_with_usage "PARTITION JOB_NAME CONFIG [arguments of train.py]"
# Request SIGTERM two minutes before the time limit. A --signal in SRUN_ARGS comes later, and overrides this one.
SRUN_ARGS="--signal=TERM@120 ${SRUN_ARGS:-}"
launch_with_srun 8 "$1" "$2" train.py "${@:3}"

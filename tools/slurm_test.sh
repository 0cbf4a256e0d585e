#!/usr/bin/env bash
# Test under Slurm. Reads GPUS, GPUS_PER_NODE, CPUS_PER_TASK (per GPU), SRUN_ARGS, PORT and PYTHON.
set -euo pipefail
source "$(dirname -- "$0")/launch.sh"
(($# >= 4)) || exit_with_usage "PARTITION JOB_NAME CONFIG CHECKPOINT [arguments of test.py]"
launch_with_srun 4 "$1" "$2" test.py "${@:3}"

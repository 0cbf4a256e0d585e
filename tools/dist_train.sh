#!/usr/bin/env bash
# Train on several GPUs, or CPU processes. Reads NNODES, NODE_RANK, MASTER_ADDR, PORT and PYTHON.
set -euo pipefail
source "$(dirname -- "$0")/launch.sh"
[[ ${2:-} =~ ^[1-9][0-9]*$ ]] || exit_with_usage "CONFIG GPUS [arguments of train.py]"
exec_torchrun "$2" train.py "$1" "${@:3}"

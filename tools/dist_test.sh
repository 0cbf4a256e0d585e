#!/usr/bin/env bash
# Test on several GPUs, or CPU processes. Reads NNODES, NODE_RANK, MASTER_ADDR, PORT and PYTHON.
set -euo pipefail
source "$(dirname -- "$0")/launch.sh"
[[ ${3:-} =~ ^[1-9][0-9]*$ ]] || exit_with_usage "CONFIG CHECKPOINT GPUS [arguments of test.py]"
exec_torchrun "$3" test.py "$1" "$2" "${@:4}"

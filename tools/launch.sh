#!/usr/bin/env bash
# Functions shared by dist_*.sh and slurm_*.sh. This file is sourced, not run.
TOOLS=$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)

exit_with_usage() {
    echo "usage: $0 $*" >&2
    exit 2
}

# exec_torchrun PROCESSES_PER_NODE TOOL ARGUMENTS...
# `exec`, so that a signal to the script reaches the launcher and through it the training.
exec_torchrun() {
    local processes=$1 tool=$2 python=${PYTHON:-python}
    shift 2
    if [[ -z ${PYTHON:-}${VIRTUAL_ENV:-}${CONDA_PREFIX:-} && -x $TOOLS/../.venv/bin/python ]]; then
        python=$TOOLS/../.venv/bin/python
    fi
    # torchrun sends SIGKILL this many seconds after a stop signal. Its default of 30 can interrupt a checkpoint write.
    export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=${TORCH_ELASTIC_SHUTDOWN_TIMEOUT:-1800}
    exec "$python" -m torch.distributed.run \
        --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" --nproc_per_node="$processes" \
        --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
        -- "$TOOLS/$tool" "$@" --launcher pytorch
}

# relay_stop_signal SIGNAL COMMAND...
# Run COMMAND and return its status. On the first SIGTERM, SIGINT or SIGUSR1, send it SIGNAL and keep waiting.
relay_stop_signal() {
    local signal=$1 pid status
    shift
    "$@" &
    pid=$!
    trap 'trap "" TERM INT USR1; kill -s "$signal" "$pid"' TERM INT USR1
    while true; do # a trap interrupts `wait`
        wait "$pid" && status=0 || status=$?
        kill -0 "$pid" 2>/dev/null || return "$status"
    done
}

# run_slurm_task PROCESSES_PER_NODE TOOL ARGUMENTS...
run_slurm_task() {
    trap "" USR1 # Slurm may signal every process of the step. The relay turns this one into SIGTERM.
    NODE_RANK=$SLURM_NODEID
    MASTER_ADDR=${MASTER_ADDR:-$(scontrol show hostnames "$SLURM_STEP_NODELIST" | head -n 1)}
    exec_torchrun "$@"
}

# launch_with_srun DEFAULT_GPUS PARTITION JOB_NAME TOOL ARGUMENTS...
# One task per node, which starts that node's processes with torchrun.
# srun kills its tasks when it receives SIGTERM, so a stop signal passes through it as SIGUSR1.
launch_with_srun() {
    local gpus=${GPUS:-$1} partition=$2 job=$3
    local per_node=${GPUS_PER_NODE:-$((gpus < $1 ? gpus : $1))}
    shift 3
    if ((gpus % per_node)); then
        echo "error: GPUS=$gpus is not a multiple of GPUS_PER_NODE=$per_node." >&2
        exit 2
    fi
    export NNODES=$((gpus / per_node))
    # shellcheck disable=SC2016,SC2086  # the task expands its own variables, and SRUN_ARGS holds several words
    relay_stop_signal USR1 srun --partition="$partition" --job-name="$job" \
        --nodes="$NNODES" --ntasks="$NNODES" --ntasks-per-node=1 \
        --gres="gpu:$per_node" --cpus-per-task=$((${CPUS_PER_TASK:-5} * per_node)) --kill-on-bad-exit=1 ${SRUN_ARGS:-} \
        bash -c 'source "$1"; relay_stop_signal TERM run_slurm_task "${@:2}"' task "$TOOLS/launch.sh" "$per_node" "$@"
}

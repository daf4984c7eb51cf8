#!/bin/bash
# Checks the agent against a real GPU. Once the agent is built, it needs no cluster, network or root.
#
#   gpu-check.sh [FLAG...]    the flags are in docs/gpu-check.md
#
# PYTHON names a Python with a CUDA build of PyTorch, AGENT an agent that is built already, and OUT
# the folder for the results.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

[[ " $* " == *" --cpu "* ]] || nvidia-smi --list-gpus 2>/dev/null | grep '^GPU' ||
    die "there is no GPU here: nvidia-smi is missing, or lists none"
if [[ -z ${AGENT-} ]]; then
    need cargo "Rust 1.95 or later"
    AGENT=$(build_standalone)
fi
exec "${PYTHON:-python3}" -B "$ROOT/scripts/gpu_check" "${OUT:-$DEV/gpu-check}" --agent "$AGENT" "$@"

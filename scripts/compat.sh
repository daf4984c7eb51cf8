#!/bin/bash
# Tries other releases of PyTorch and Python on the CPU. They take 30 GB.
#
#   compat.sh [traces|why]    the default is both
#
# traces: PyTorch 2.5, 2.7, 2.11 and the newest, and with that, jobs of Ray Train, Hugging Face's Trainer, Lightning and FSDP2.
# why: Python 3.10 to 3.15, and each layout of the flight recorder.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

((EUID == 0)) || die "needs root, to keep its agent and Ray from the rest of the machine"
build

if [[ ${1-traces} == traces ]]; then
    "$ROOT/scripts/install.sh" torch-2.5.1 torch-2.7.1 torch-2.11.0 torch-newest
    isolated python3 "$ROOT/scripts/host/compat.py" "$BUILD/gputrace-agent" "$DEV"/torch-{2.5.1,2.7.1,2.11.0,newest}/bin/python
fi
if [[ ${1-why} == why ]]; then
    groups=(python-3.11+2.7.1 python-3.10+2.8.0 python-3.12+2.9.1 python-3.14+2.10.0 python-3.12+2.13.0 pytorch torch-newest python-3.15)
    "$ROOT/scripts/install.sh" "${groups[@]}"
    groups=("${groups[@]/#/$DEV/}")
    isolated python3 "$ROOT/scripts/host/why_compat.py" "$BUILD/gputrace-agent" "${groups[@]/%//bin/python}"
fi

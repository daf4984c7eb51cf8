#!/bin/bash
# Traces PyTorch 2.5, 2.7, 2.11 and the newest release on the CPU, and with the newest, jobs of Ray Train,
# Hugging Face's Trainer, Lightning and FSDP2. They take 22 GB.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

((EUID == 0)) || die "needs root, to keep its agent and Ray from the rest of the machine"
"$ROOT/scripts/install.sh" torch-2.5.1 torch-2.7.1 torch-2.11.0 torch-newest
build
isolated python3 "$ROOT/scripts/host/compat.py" "$BUILD/gputrace-agent" "$DEV"/torch-{2.5.1,2.7.1,2.11.0,newest}/bin/python

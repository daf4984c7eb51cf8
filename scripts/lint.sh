#!/bin/bash
# Checks formats, lints and types.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"

scripts/install.sh lint control-plane helm3 pytorch
PATH=$DEV/venv/bin:$DEV/actionlint/bin:$DEV/control-plane/bin:$PATH
set -x
cargo fmt --all --check
shellcheck --external-sources .ci/run scripts/*.sh scripts/cluster/*.sh scripts/vm/*.sh
actionlint
for helm in helm "$DEV/helm3/bin/helm"; do "$helm" lint --strict charts/gputrace examples/trace-chart; done
ruff check .
ruff format --check .
python3 -B scripts/import_cycles_test.py
scripts/import_cycles.py
mypy --strict --python-version 3.10 --exclude 'gpu_check/jobs|verdicts/' scripts
mypy --strict --python-executable "$DEV/pytorch/bin/python" examples scripts/gpu_check/jobs scripts/verdicts
# Clippy comes last, because only it can use every core once the tests beside it have ended.
# --all-targets leaves out the suites that need a server, and overrides any --test beside it.
for targets in --all-targets '--test=*'; do
    cargo clippy --locked --workspace --features gputrace-fuzz/targets "$targets" -- -D warnings
done

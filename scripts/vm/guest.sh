#!/bin/bash
# What the virtual machine runs: the script behind `make cluster-up`, and then cluster tests.
#
#   guest.sh TEST_PROGRAM FILTER...
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$ROOT"

# The programs were built outside, and emulation is many times slower than the real processor.
export GPUTRACE_BUILT=$GPUTRACE_PROFILE GPUTRACE_TEST_PATIENCE=4
export GPUTRACE_TEST_LAB=$ROOT/scripts/cluster/lab.sh GPUTRACE_TEST_KUBECONFIG=$DEV/cluster/pki/admin.kubeconfig PATH=$BUILD:$PATH

echo "Linux $(uname -r), $(systemctl --version | head -n 1), $(containerd --version)"
timed "the cluster's start" scripts/cluster-up.sh --bare || { tail -n 20 "$DEV"/cluster/log/* && false; }
timed "the cluster tests" "$GPUTRACE_TEST_LAB" run "$@" --test-threads 1
timed "the cluster's end" make --silent cluster-down
echo "== the tests in the machine passed"

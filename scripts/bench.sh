#!/bin/bash
# Measures the figures in docs/performance.md, on a release build.
#
#   bench.sh [PART]    the default is all of them
#
# The parts: daemon, cost, price, latency, share, size, stragglers, analysis, verdicts, drops,
# why [hangs|stragglers|healthy|cost|frameworks], watch [steps|hangs|slowdowns|healthy|cost],
# scale NODES RANKS PODS, and fleet RANKS.
# DYNOLOG names a dynolog binary to measure beside the agent, and TRACELENS the program
# TraceLens_generate_perf_report_pytorch, to measure beside `analyze`.
set -euo pipefail
export GPUTRACE_PROFILE=release
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"

LAB=$ROOT/scripts/cluster/lab.sh
WHY_PARTS=(hangs stragglers healthy cost frameworks)
WATCH_PARTS=(steps hangs slowdowns healthy cost)

# on_cluster PART [--bare]
on_cluster() {
    "$LAB" is-up && die "stop the cluster first, with make cluster-down"
    trap '"$LAB" down' EXIT
    scripts/cluster-up.sh "${@:2}" >/dev/null
    PATH=$BUILD:$PATH GPUTRACE_TEST_BUILD=$(build_id) GPUTRACE_TEST_KUBECONFIG=$DEV/cluster/pki/admin.kubeconfig \
        "$LAB" run gputrace-bench "$1"
}

# on_real_jobs SCRIPT PROGRAM: has the script score one of our programs on the jobs beside the public traces.
on_real_jobs() {
    local jobs=${GPUTRACE_TEST_TRACES-}/../cases/jobs
    [[ -d $jobs ]] || { echo "skipped: the real jobs, because GPUTRACE_TEST_TRACES has no ../cases/jobs" && return; }
    scripts/install.sh torch-newest
    isolated python3 "$1" "$BUILD/$2" "$DEV/torch-newest/bin/python" "$jobs"
}

bench_daemon() {
    local program
    program=$(build_standalone)
    GPUTRACE_STANDALONE=$program PATH=$BUILD:$DEV/pytorch/bin:$PATH isolated gputrace-bench daemon
}

bench_cost() { isolated python3 scripts/host/cost.py "$BUILD/gputrace-agent" "$DEV/pytorch/bin/python"; }

bench_price() { isolated python3 scripts/host/price.py "$BUILD/gputrace-agent" "$DEV/pytorch/bin/python"; }

bench_share() { on_cluster share --bare; }

bench_latency() { on_cluster latency; }

bench_size() { on_cluster size --bare; }

bench_stragglers() { on_cluster stragglers; }

bench_why() {
    (($#)) || set -- "${WHY_PARTS[@]}"
    local part
    for part; do
        case $part in
            frameworks) on_real_jobs scripts/bench_why_frameworks.py gputrace-standalone ;;
            *) (on_cluster "why-$part" --bare) ;;
        esac
    done
}

bench_watch() {
    (($#)) || set -- "${WATCH_PARTS[@]}"
    local part
    for part; do (on_cluster "watch-$part" --bare); done
}

bench_fleet() {
    (($# == 1)) || die "fleet takes the ranks, such as: fleet 16384"
    scripts/install.sh browser s3
    isolated scripts/control-plane.sh "$DEV/fleet" scripts/test.sh _with-chart "$BUILD/gputrace-bench" fleet "$1"
}

bench_analysis() {
    [[ -n ${GPUTRACE_TEST_TRACES-} ]] || { echo "skipped: analysis, because GPUTRACE_TEST_TRACES names no folder of traces" && return; }
    scripts/install.sh viewers
    cargo build --locked --release --workspace --example stage
    local measure=(python3 scripts/bench_analysis.py "$BUILD" "$DEV/viewers")
    "${measure[@]}" "$GPUTRACE_TEST_TRACES/single/a100-nccl-35mb.json.gz"
    "${measure[@]}" "$GPUTRACE_TEST_TRACES/field/sd35-compiled.json.gz" --sizes 1 --runs 3 ${TRACELENS:+--tracelens "$TRACELENS"}
}

bench_verdicts() {
    cargo build --locked --release --workspace --example score
    "$BUILD/examples/score"
    on_real_jobs scripts/bench_verdicts.py kubectl-gputrace
}

bench_drops() { isolated "$BUILD/gputrace-bench" drops "$DEV/pytorch/bin/python"; }

bench_scale() {
    (($# == 3)) || die "scale takes the nodes, the ranks on each, and the pods in all, such as: scale 13 8 1000"
    local root=/sys/fs/cgroup/pids
    ! has_cgroup_v2 || root=/sys/fs/cgroup
    export GPUTRACE_BENCH_CGROUP=$root/gputrace-bench-$$
    mkdir "$GPUTRACE_BENCH_CGROUP"
    trap 'find "$GPUTRACE_BENCH_CGROUP" -depth -type d -delete' EXIT
    (($(</proc/sys/fs/inotify/max_user_instances) > $1 + 32)) || die "each agent needs an inotify instance; raise fs.inotify.max_user_instances"
    PATH=$BUILD:$PATH GPUTRACE_TEST_KUBECONFIG=$DEV/bench/kubeconfig \
        isolated scripts/control-plane.sh "$DEV/bench" gputrace-bench scale "$@"
}

((EUID == 0)) || die "needs root"
scripts/install.sh control-plane pytorch
build
if (($#)); then
    declare -F "bench_$1" >/dev/null || die "no part named '$1'; the top of this script lists them"
    "bench_$1" "${@:2}"
else
    (bench_daemon)
    (bench_cost)
    (bench_price)
    (bench_latency)
    (bench_share)
    (bench_size)
    (bench_stragglers)
    (bench_why "${WHY_PARTS[@]}")
    (bench_watch "${WATCH_PARTS[@]}")
    (bench_analysis)
    (bench_verdicts)
    (bench_drops)
    (bench_scale 13 8 1000)
    (bench_scale 128 8 10000)
    (bench_fleet 1638)
    (bench_fleet 16384)
fi

#!/bin/bash
# Runs every test that this machine can, and names what it skips. With CI set, a skip fails.
#
#   test.sh [SUITE [FILTER...]]    SUITE is unit, standalone, api-server, operator-sim, fleet, gpu-check, demo, cluster,
#                                  image, vm or long
#
# With no SUITE, it runs all but `image`, `vm` and `long`, side by side.
# GPUTRACE_TEST_KUBECONFIG runs the cluster tests on that cluster; see docs/development.md.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/lanes.sh
source "$ROOT/scripts/lanes.sh"
cd "$ROOT"

SELF=$ROOT/scripts/test.sh
LAB=$ROOT/scripts/cluster/lab.sh

skip() {
    [[ -z ${CI-} ]] || die "CI may not skip $1, but $2"
    echo "skipped: $1, because $2"
}

# build_suites NAME...: builds them outside any network namespace, and prints the paths of their programs.
build_suites() {
    cargo test --locked --workspace "${@/#/--test=}" --no-run --message-format json-render-diagnostics |
        grep -o '"executable":"[^"]*' | cut -d'"' -f4
}

suite_program() { grep "/deps/$1-" <<<"${GPUTRACE_TEST_PROGRAMS:-$(build_suites "$1")}"; }

has_browser() {
    command -v chromedriver >/dev/null || scripts/install.sh browser || { skip "the dashboard's tests" "Chromium's driver is missing" && false; }
}

suite_unit() {
    [[ -n ${GPUTRACE_TEST_TRACES-} ]] || skip "the test on real GPU traces" "GPUTRACE_TEST_TRACES names no folder of them"
    scripts/install.sh viewers
    export GPUTRACE_TEST_VIEWERS=$DEV/viewers
    if command -v apt-get >/dev/null; then
        scripts/install.sh prometheus
        export GPUTRACE_TEST_PROMTOOL=$DEV/prometheus/bin/promtool
    fi
    cargo test --locked --workspace -- "$@"
}

# Without a filter it leaves out the tests in long::.
suite_standalone() {
    if ((EUID != 0)); then
        skip "the standalone agent's tests" "only root can keep their agents from your other processes"
        return
    fi
    scripts/install.sh pytorch control-plane
    if (($#)); then scripts/install.sh slurm; else set -- --skip long::; fi
    build
    local program
    program=$(suite_program standalone)
    PATH=$BUILD:$DEV/pytorch/bin:$PATH isolated "$program" --test-threads 4 "$@"
}

suite_api-server() {
    scripts/install.sh control-plane helm3 lua viewers
    has_browser || set -- --skip dashboard:: "$@"
    build
    local program
    program=$(suite_program api_server)
    scripts/control-plane.sh "$DEV/api-server" "$0" _with-operator "$program" "$@"
}

# install_chart HELM: installs the chart, and writes $LOGS/operator.kubeconfig, which has the operator's rights and no others.
install_chart() {
    "$1" install gputrace charts/gputrace --namespace gputrace --create-namespace >/dev/null
    kubectl wait --for=condition=Established --filename crds >/dev/null
    sed "s/token: \"[^\"]*/token: \"$(kubectl create token gputrace-operator --namespace gputrace)/" \
        "$KUBECONFIG" >"$LOGS/operator.kubeconfig"
}

suite__with-operator() {
    LOGS=$DEV/api-server
    install_chart helm
    start operator env KUBECONFIG="$LOGS/operator.kubeconfig" \
        "$BUILD/gputrace-operator" --namespace gputrace --name first --metrics-port 0
    PATH=$DEV/lua/bin:$BUILD:$PATH GPUTRACE_TEST_KUBECONFIG=$KUBECONFIG "$@" --test-threads 6
}

# Without a filter it leaves out the tests in long::.
suite_operator-sim() {
    need curl curl
    scripts/install.sh control-plane helm3 s3
    [[ -n ${GPUTRACE_TEST_OPERATOR-} ]] || build
    local program
    program=$(suite_program operator_sim)
    (($#)) || set -- --skip long::
    # Every test starts at once, so that all those that share an operator find it running.
    scripts/control-plane.sh "$DEV/operator-sim" "$0" _with-chart "$program" --test-threads 100 --skip fleet:: "$@"
}

# The tests of requests for more than 2,048 processes. Without a filter it leaves out those in long::.
suite_fleet() {
    if ((EUID != 0)); then
        skip "the tests of large requests" "only root can give them a network of their own"
        return
    fi
    scripts/install.sh control-plane helm3 s3 browser
    build
    local program
    program=$(suite_program operator_sim)
    (($#)) || set -- fleet:: --skip long::
    isolated scripts/control-plane.sh "$DEV/fleet" "$0" _with-chart "$program" --test-threads 1 "$@"
}

# Starts MinIO on loopback with the bucket `traces`, and sets the variables that lead to it and nowhere else.
start_s3() {
    local port
    port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
    unset "${!AWS_@}" ALL_PROXY all_proxy
    export AWS_ENDPOINT=http://127.0.0.1:$port AWS_ALLOW_HTTP=true AWS_ACCESS_KEY_ID=test-user AWS_SECRET_ACCESS_KEY=test-password
    mkdir -p "$LOGS/s3/traces"
    start s3 env HOME="$LOGS" MINIO_ROOT_USER="$AWS_ACCESS_KEY_ID" MINIO_ROOT_PASSWORD="$AWS_SECRET_ACCESS_KEY" \
        MINIO_UPDATE=off MINIO_BROWSER=off "$DEV/s3/bin/minio" server --quiet --address "127.0.0.1:$port" "$LOGS/s3"
    wait_for 120 "MinIO" curl --disable --fail "$AWS_ENDPOINT/minio/health/cluster"
}

suite__with-chart() {
    LOGS=$(dirname "$KUBECONFIG")
    start_s3
    # The other suites install with Helm 4.
    install_chart "$DEV/helm3/bin/helm"
    PATH=$BUILD:$PATH GPUTRACE_TEST_KUBECONFIG=$KUBECONFIG GPUTRACE_TEST_OPERATOR_KUBECONFIG=$LOGS/operator.kubeconfig \
        "$@"
}

# Its agents serve only a socket folder of their own, so it needs no root.
suite_gpu-check() {
    [[ -n ${GPUTRACE_TEST_TRACES-} ]] || skip "the GPU check's test on real GPU traces" "GPUTRACE_TEST_TRACES names no folder of them"
    scripts/install.sh pytorch
    build
    GPUTRACE_TEST_AGENT=$BUILD/gputrace-standalone GPUTRACE_TEST_NVML=$BUILD/libnvml_stand_in.so GPUTRACE_TEST_PYTHON=$DEV/pytorch/bin/python \
        python3 -B -m unittest discover --start-directory scripts/gpu_check --pattern '*_test.py' "${@/#/-k}"
}

suite_demo() {
    if ((EUID != 0)); then
        skip "the demo's test" "only root can keep its agent from your other processes"
        return
    fi
    rm -rf "$DEV/demo-traces"
    GPUTRACE_DEMO_TRACES=$DEV/demo-traces scripts/demo.sh >"$DEV/demo.log" 2>&1 || die "the demo failed: $(tail "$DEV/demo.log")"
    (($(zcat "$DEV"/demo-traces/*.pt.trace.json.gz | grep -c '"aten::gelu"') > 0)) || die "the demo's trace lacks the script's operators"
    grep -q 'Rank 2, on demo, is reading a file at hang.py:[0-9]* in read_shard' "$DEV/demo.log" || die "the demo did not find the hang: $(<"$DEV/demo.log")"
    echo "demo: 1 passed, 0 failed"
}

has_cluster() {
    [[ -n ${GPUTRACE_TEST_KUBECONFIG-} ]] || [[ -z $(cluster_lacks) ]] ||
        { skip "the cluster tests" "they need GPUTRACE_TEST_KUBECONFIG, or $(cluster_lacks)" && false; }
}

prepare_cluster_tests() {
    scripts/install.sh control-plane browser
    build
    GPUTRACE_TEST_CLUSTER_PROGRAM=$(suite_program cluster)
    export GPUTRACE_TEST_CLUSTER_PROGRAM
    [[ -z ${GPUTRACE_TEST_KUBECONFIG-} ]] || return 0
    scripts/install.sh pytorch node s3
    scripts/images.sh
    [[ -z ${GPUTRACE_TEST_ARCHIVE-} ]] || cp "$GPUTRACE_TEST_ARCHIVE" "$DEV/images/gputrace.tar"
    GPUTRACE_TEST_BUILD=$(build_id)
    export GPUTRACE_TEST_BUILD
}

# use_cluster NAME: starts the built-in cluster of this name until this script ends, unless it runs
# already or GPUTRACE_TEST_KUBECONFIG names another.
use_cluster() {
    PATH=$BUILD:$DEV/control-plane/bin:$PATH
    RUN=()
    [[ -z ${GPUTRACE_TEST_KUBECONFIG-} ]] || return 0
    export GPUTRACE_LAB=$1 GPUTRACE_TEST_LAB=$LAB GPUTRACE_TEST_KUBECONFIG=$DEV/$1/pki/admin.kubeconfig
    "$LAB" is-up || trap '"$LAB" down' EXIT
    "$LAB" up 2
    local images=("$DEV"/images/{gputrace,pytorch}.tar ${GPUTRACE_TEST_PREVIOUS:+"$GPUTRACE_TEST_PREVIOUS/image.tar"})
    # It is large, and only the long tests, which run on this cluster, have a bucket.
    [[ $1 != cluster ]] || images+=("$DEV/images/minio.tar")
    "$LAB" load "${images[@]}" >/dev/null
    RUN=("$LAB" run)
}

cluster_tests() { RUST_TEST_THREADS=1 "${RUN[@]}" "$GPUTRACE_TEST_CLUSTER_PROGRAM" "$@"; }

# Runs groups of the cluster tests one after another, on a cluster of their own.
suite__groups() {
    local group status=0
    use_cluster "cluster-$1"
    for group; do
        local filter=("$group::")
        [[ $group != shared ]] || filter=(--test-threads 4 --skip alone:: --skip faults:: --skip settings:: --skip long:: --skip vm::)
        timed "cluster tests: $group" cluster_tests "${filter[@]}" || status=1
    done
    return "$status"
}

# Two built-in clusters share the groups. A third would starve the pods, which then miss their traces.
run_first_cluster() {
    step cluster-shared "$SELF" _groups shared ${GPUTRACE_TEST_KUBECONFIG:+alone faults} settings
}

run_second_cluster() {
    [[ -n ${GPUTRACE_TEST_KUBECONFIG-} ]] || step cluster-faults "$SELF" _groups faults alone
}

suite_cluster() {
    has_cluster || return 0
    prepare_cluster_tests
    if (($#)); then
        use_cluster cluster
        cluster_tests "$@"
    else
        lane run_first_cluster
        lane run_second_cluster
        wait_for_lanes
    fi
}

# The cluster tests, on the image of the real Dockerfile.
suite_image() {
    has_cluster || return 0
    scripts/cluster/dockerfile.sh
    GPUTRACE_TEST_ARCHIVE=$DEV/dockerfile/gputrace.tar suite_cluster "$@"
}

# Cluster tests in an emulated machine with cgroup v2, systemd and AppArmor. Without a filter, those in vm::.
suite_vm() {
    if ((EUID != 0)); then
        skip "the virtual machine's tests" "only root can make its disk"
        return
    fi
    scripts/install.sh control-plane pytorch node s3 qemu
    build
    scripts/vm/run.sh "$(suite_program cluster)" "${@:-vm::}"
}

suite_long() {
    local status=0
    if (($# == 0)); then
        timed "vm" "$SELF" vm || status=1
        timed "operator-sim" "$SELF" operator-sim long:: || status=1
        timed "fleet" "$SELF" fleet fleet::long:: || status=1
        timed "standalone" "$SELF" standalone long:: || status=1
        timed "image" "$SELF" image || status=1
        set -- long::
    fi
    has_cluster || return "$status"
    scripts/install.sh azurite helm3
    scripts/previous-release.sh
    export GPUTRACE_TEST_PREVIOUS=$DEV/previous
    timed "cluster tests" "$SELF" cluster "$@" || status=1
    return "$status"
}

run_first_suites() {
    local status=0
    [[ -z ${GPUTRACE_TEST_CLUSTER_PROGRAM-} ]] || run_first_cluster || status=1
    step fleet "$SELF" fleet || status=1
    return "$status"
}

# The second cluster mostly waits while the first is busy, and these suites are busy while the first mostly waits.
run_other_suites() {
    local suite status=0
    [[ -z ${GPUTRACE_TEST_CLUSTER_PROGRAM-} ]] || run_second_cluster || status=1
    for suite in operator-sim api-server standalone gpu-check demo; do step "$suite" "$SELF" "$suite" || status=1; done
    return "$status"
}

run_unit_tests() {
    step build-unit-tests in_spare_time cargo test --locked --workspace --no-run --quiet && step unit "$SELF" unit
}

run_all() {
    # No two lanes may install at one time.
    scripts/install.sh control-plane helm3 pytorch lua viewers
    ! command -v apt-get >/dev/null || scripts/install.sh prometheus
    has_browser >/dev/null || true
    build
    GPUTRACE_TEST_PROGRAMS=$(build_suites api_server cluster operator_sim standalone)
    export GPUTRACE_TEST_PROGRAMS GPUTRACE_BUILT=${GPUTRACE_PROFILE:-debug}
    ! has_cluster || prepare_cluster_tests
    lane run_first_suites
    echo "== the suites were ready after $SECONDS s; each prints its output when it ends"
    lane run_other_suites
    lane run_unit_tests
    wait_for_lanes
}

if (($#)); then
    declare -F "suite_$1" >/dev/null || die "no suite named '$1'; the top of this script lists them"
    "suite_$1" "${@:2}"
else
    run_all
fi

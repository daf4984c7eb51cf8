# shellcheck shell=bash
# What the scripts share. Source it.

ROOT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
DEV=$ROOT/.dev
# shellcheck disable=SC2034 # for those who source this
BUILD=${CARGO_TARGET_DIR:-$ROOT/target}/${GPUTRACE_PROFILE:-debug}

die() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# need PROGRAM PACKAGE
need() { command -v "$1" >/dev/null || die "$1 not found; install $2"; }

# once NAME PINS CMD...: runs CMD unless NAME was installed with these pins.
once() {
    local stamp=$DEV/installed/$1
    [[ ! -f $stamp || $(<"$stamp") != "$2" ]] || return 0
    echo "Installing $1 into .dev/: $2"
    local started=$SECONDS
    "${@:3}"
    mkdir -p "$DEV/installed"
    echo "$2" >"$stamp"
    echo "  done in $((SECONDS - started)) s"
}

# wait_for SECONDS WHAT CMD...: the logs are in $LOGS. On a slow machine, GPUTRACE_TEST_PATIENCE multiplies the time.
wait_for() {
    local deadline=$((SECONDS + $1 * ${GPUTRACE_TEST_PATIENCE:-1})) what=$2
    shift 2
    until "$@" &>/dev/null; do
        ((SECONDS < deadline)) || die "timed out waiting for $what; see ${LOGS:-$DEV}"
        sleep 0.2
    done
}

# build_only FLAG...: a debug build has the features that the tests use, so that nothing is built twice.
build_only() {
    # test.sh builds once for all its suites. Each would otherwise wait for cargo's lock.
    [[ ${GPUTRACE_BUILT-} != "${GPUTRACE_PROFILE:-debug}" ]] || return 0
    need cargo "Rust 1.95 or later"
    need cc "a C compiler"
    local flags=("$@")
    # Cargo adds the features of the tests' own dependencies only when it also builds a test or an example.
    if [[ ${GPUTRACE_PROFILE:-debug} == debug ]]; then flags+=(--examples); else flags+=(--profile "$GPUTRACE_PROFILE"); fi
    cargo build --manifest-path "$ROOT/Cargo.toml" --locked --workspace "${flags[@]}"
}

build() { build_only --bins --lib; }

# Builds gputrace-standalone by itself, so that it gets none of the other programs' features, and prints its path.
build_standalone() {
    cargo build --manifest-path "$ROOT/Cargo.toml" --locked --profile standalone --package gputrace-standalone &&
        echo "$(dirname "$BUILD")/standalone/gputrace-standalone"
}

# An image's tag stays the same, so this goes into an annotation to restart the pods on a new build.
build_id() { cat "$BUILD"/gputrace-{agent,operator} | sha256sum | cut -c1-12; }

# timed NAME CMD...: runs CMD, and prints how it ended and the time that it took.
timed() {
    local started=$SECONDS status=0
    "${@:2}" || status=$?
    echo "== $1 $( ((status == 0)) && echo passed || echo FAILED) in $((SECONDS - started)) s"
    return "$status"
}

has_cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

SYSTEMD=/lib/systemd/systemd

# Prints what this machine or user lacks to run the test cluster, or nothing.
cluster_lacks() {
    if ((EUID != 0)); then
        echo root
    elif ! has_cgroup_v2; then
        [[ -w /sys/fs/cgroup/memory/memory.limit_in_bytes ]] || echo "cgroups that it may change"
    elif [[ -e /sys/fs/cgroup/cgroup.type ]]; then # every cgroup but the topmost has this file
        echo "the machine's own cgroups, which a container does not see"
    elif [[ ! -x $SYSTEMD ]]; then
        echo systemd
    fi
}

# in_spare_time CMD...: gives CMD only the CPU time that nothing else wants. `nice` alone would still
# starve a pod, which is in another cgroup.
in_spare_time() {
    local cgroup=/sys/fs/cgroup/cpu/gputrace-spare-$BASHPID weight=cpu.shares status=0
    if has_cgroup_v2 && { echo +cpu >/sys/fs/cgroup/cgroup.subtree_control; } 2>/dev/null; then
        cgroup=/sys/fs/cgroup/gputrace-spare-$BASHPID weight=cpu.weight
    fi
    if mkdir "$cgroup" 2>/dev/null; then
        echo 2 >"$cgroup/$weight"
        (echo "$BASHPID" >"$cgroup/cgroup.procs" && exec "$@") || status=$?
        rmdir "$cgroup" || true
        return "$status"
    fi
    nice -n 19 "$@"
}

STARTED=()

# start NAME CMD...: in the background until this script ends, with its output in $LOGS/NAME.log.
start() {
    # A session of its own, so that Ctrl-C reaches only this script, which stops things in order.
    setsid "${@:2}" </dev/null &>"$LOGS/$1.log" &
    STARTED=("$!" "${STARTED[@]}")
    trap stop_all EXIT
    trap 'exit 130' INT TERM HUP
}

stop_all() {
    local pid
    for pid in "${STARTED[@]}"; do
        kill -KILL "$pid" 2>/dev/null || true
        wait "$pid" 2>/dev/null || true
    done
}

# isolated CMD...: with a loopback and a process list of its own, so that an agent in it can reach
# no other process. Needs root.
isolated() {
    need ip iproute2
    unshare --net --pid --fork --kill-child --mount-proc bash -c 'ip link set lo up && "$@"; exit' - "$@"
}

# shellcheck shell=bash
# Work that runs side by side, with each step's output kept in one piece. Source it after lib.sh.

STEP_LOGS=$DEV/test-logs
LANES=()

# lane CMD...: runs CMD in the background, in a process group of its own that ends with this script.
lane() {
    if ((${#LANES[@]} == 0)); then
        rm -rf "$STEP_LOGS"
        mkdir -p "$STEP_LOGS"
        trap 'kill -- "${LANES[@]/#/-}" 2>/dev/null || true; exit 130' INT TERM HUP
    fi
    set -m
    "$@" </dev/null &
    set +m
    LANES+=("$!")
}

# step NAME CMD...: runs CMD with its output in a log, and then prints that log.
step() {
    local log=$STEP_LOGS/$1.log status=0
    printf '\n== %s\n' "$1" >"$log"
    timed "$@" &>>"$log" || status=$?
    flock "$STEP_LOGS" cat "$log"
    return "$status"
}

# Waits for every lane, repeats each step's outcome and what it skipped, and fails if one did.
wait_for_lanes() {
    local pid status=0
    for pid in "${LANES[@]}"; do wait "$pid" || status=1; done
    printf '\n== summary\n'
    grep --no-filename --only-matching --extended-regexp '^== .* in [0-9]+ s$|skipped: .*, because .*' "$STEP_LOGS"/*.log
    return "$status"
}

#!/bin/bash
# Builds the previous release from git into .dev/previous/, for the upgrade test. It keeps what it has built.
#
# There, source/ is that commit, bin/ has its programs, and image.tar is their image, with the tag `previous`.
# GPUTRACE_TEST_PREVIOUS_BIN names a folder that has those programs already.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/cluster/image.sh
source "$ROOT/scripts/cluster/image.sh"

COMMIT=cf61ed3
OUT=$DEV/previous

[[ ! -f $OUT/commit || $(<"$OUT/commit") != "$COMMIT" ]] || exit 0
git -C "$ROOT" cat-file -e "$COMMIT^{commit}" || die "this clone lacks the commit $COMMIT; run git fetch --unshallow"
rm -rf "$OUT"
mkdir -p "$OUT"/{source,bin}
git -C "$ROOT" archive "$COMMIT" | tar -x -C "$OUT/source"

programs=${GPUTRACE_TEST_PREVIOUS_BIN:-$OUT/target/debug}
[[ -n ${GPUTRACE_TEST_PREVIOUS_BIN-} ]] || CARGO_INCREMENTAL=0 cargo build --locked --workspace \
    --manifest-path "$OUT/source/Cargo.toml" --target-dir "$OUT/target" --bin gputrace-agent --bin gputrace-operator --bin kubectl-gputrace
cp "$programs"/{gputrace-agent,gputrace-operator,kubectl-gputrace} "$OUT/bin"
rm -rf "$OUT/target"
pack_gputrace "$OUT/image" "$OUT/bin" previous
echo "$COMMIT" >"$OUT/commit"

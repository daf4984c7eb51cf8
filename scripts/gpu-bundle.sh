#!/bin/bash
# Packs the GPU check into dist/, for a machine that has only Python, PyTorch and a driver.
#
# AGENT names an agent that is built already, and DIST another folder.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"

NAME=gputrace-gpu-check
LIMIT_BYTES=$((24 << 20))
DIST=${DIST:-$ROOT/dist}
WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
mkdir -p "$DIST" "$WORK/$NAME"
rm -f "$DIST/$NAME.tar.gz"

if [[ -z ${AGENT-} ]]; then
    need cargo "Rust 1.95 or later"
    AGENT=$(build_standalone)
fi
tar -C "$ROOT/scripts/gpu_check" --exclude '*_test.py' --exclude __pycache__ -c . | tar -C "$WORK/$NAME" -x
install -m 755 "$AGENT" "$WORK/$NAME/gputrace-standalone"
cp "$ROOT/docs/gpu-check.md" "$WORK/$NAME/README.md"
cp "$ROOT/LICENSE" "$WORK/$NAME"
git -C "$ROOT" describe --always --dirty >"$WORK/$NAME/COMMIT" 2>/dev/null || rm "$WORK/$NAME/COMMIT"
tar -C "$WORK" --owner 0 --group 0 -czf "$WORK/$NAME.tar.gz" "$NAME"

size=$(stat --format %s "$WORK/$NAME.tar.gz")
((size < LIMIT_BYTES)) || die "the archive would take $((size >> 10)) KiB, and must stay under $((LIMIT_BYTES >> 20)) MiB"
mv "$WORK/$NAME.tar.gz" "$DIST"
echo "$DIST/$NAME.tar.gz takes $((size >> 10)) KiB. Unpack it beside a GPU, and run: python3 $NAME FOLDER"

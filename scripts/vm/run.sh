#!/bin/bash
# Runs cluster tests in an emulated machine that has cgroup v2, systemd and AppArmor, and no network.
#
#   run.sh TEST_PROGRAM FILTER...
#
# GPUTRACE_TEST_VM_MINUTES is the time limit (default 45). The machine's console is in .dev/vm/console.log.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"

WORK=$DEV/vm
MINUTES=${GPUTRACE_TEST_VM_MINUTES:-45}

[[ $(uname -m) == x86_64 ]] || die "the virtual machine runs this machine's programs, so it needs x86-64"
# Twice, a host that ran both at once went down, for a cause that is not known.
for state in "$DEV"/cluster*/; do
    ! GPUTRACE_LAB=$(basename "$state") "$ROOT/scripts/cluster/lab.sh" is-up || die "stop the test cluster first, with make cluster-down"
done

"$ROOT/scripts/vm/disk.sh" "$@"
trap 'rm -f "$WORK/disk.img"' EXIT
timeout --foreground "${MINUTES}m" qemu-system-x86_64 -accel tcg,thread=multi -cpu Westmere -smp 2 -m 8G \
    -nodefaults -display none -nic none -no-reboot -device virtio-rng-pci \
    -drive "file=$WORK/disk.img,format=raw,if=virtio,cache=unsafe" -kernel "$WORK/kernel" -initrd "$WORK/initrd" \
    -append 'root=/dev/vda rw console=ttyS0 panic=-1 mitigations=off systemd.unit=tests.service' \
    -serial "file:$WORK/console.log" -serial file:/dev/stdout </dev/null | tee "$WORK/tests.log" ||
    die "the machine failed, or ran for more than $MINUTES minutes; see $WORK/console.log"
grep -q '^== the tests in the machine passed' "$WORK/tests.log" || die "the tests in the machine failed; see $WORK/console.log"

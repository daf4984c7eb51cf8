#!/bin/bash
# Makes the virtual machine's disk, kernel and initrd in .dev/vm: Debian 13, with this checkout, its tools and its programs.
#
#   disk.sh TEST_PROGRAM FILTER...    the machine runs these cluster tests when it starts, and then powers off
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$ROOT"

WORK=$DEV/vm
SYSTEM=$WORK/debian
STAGE=$WORK/stage
RELEASE=trixie
PACKAGES=linux-image-cloud-amd64,systemd-sysv,udev,dbus,apparmor,containerd,nftables,iproute2,busybox-static,gcc,libc6-dev,make,mawk,openssl,ca-certificates

make_system() {
    rm -rf --one-file-system "$WORK"
    mkdir -p "$WORK"
    mmdebstrap --quiet --variant=minbase --include="$PACKAGES" "$RELEASE" "$SYSTEM"
    echo '127.0.0.1 localhost' >"$SYSTEM/etc/hosts"
    : >"$SYSTEM/etc/resolv.conf"
}

once vm "$RELEASE $PACKAGES" make_system

# The tools and the test program know their own paths, so each has the same path in the machine.
rm -rf --one-file-system "$STAGE" "$WORK/disk.img"
cp --archive --link "$SYSTEM" "$STAGE"
mkdir -p "$STAGE"{"$DEV","$BUILD","$(dirname "$1")"}
git ls-files -z --cached --others --exclude-standard | tar --create --null --files-from - --ignore-failed-read | tar --extract --directory "$STAGE$ROOT"
cp --archive --link "$DEV"/{installed,control-plane,node,pytorch,s3} "$STAGE$DEV"
cp "$BUILD"/{gputrace-agent,gputrace-operator,kubectl-gputrace} "$STAGE$BUILD"
cp "$1" "$STAGE$1"
strip "$STAGE$BUILD"/{gputrace-agent,gputrace-operator}

printf '%q ' env CARGO_TARGET_DIR="$(dirname "$BUILD")" GPUTRACE_PROFILE="$(basename "$BUILD")" "$ROOT/scripts/vm/guest.sh" "$@" >"$STAGE/root/tests.sh"
cat >"$STAGE/etc/systemd/system/tests.service" <<END
[Unit]
Requires=multi-user.target
After=multi-user.target
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate

[Service]
Type=oneshot
User=root
ExecStart=/bin/bash /root/tests.sh
StandardOutput=file:/dev/ttyS1
TasksMax=infinity
END

mke2fs -q -t ext4 -d "$STAGE" "$WORK/disk.img" 16G >/dev/null
rm -rf --one-file-system "$STAGE"
cp "$SYSTEM"/boot/vmlinuz-* "$WORK/kernel"
cp "$SYSTEM"/boot/initrd.img-* "$WORK/initrd"

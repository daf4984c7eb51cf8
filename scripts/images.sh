#!/bin/bash
# Packs the test images into .dev/images/ from this machine's files, with no Docker and no registry.
#
#   images.sh [--with-pytorch]
#
# gputrace.tar has the programs as they are built. pytorch.tar has a shell and expects PyTorch at
# /opt/pytorch: --with-pytorch puts it there, and the test cluster mounts it to save 2 GB a node.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/cluster/image.sh
source "$ROOT/scripts/cluster/image.sh"

need busybox busybox-static
OUT=$DEV/images
rm -rf "$OUT"

add_shell() {
    local applet
    add_program "$1" "$(command -v busybox)" /bin/busybox
    for applet in $(busybox --list); do [[ -e $1/bin/$applet ]] || ln -s busybox "$1/bin/$applet"; done
}

pack_gputrace "$OUT/gputrace" "$BUILD" "$(sed -n 's/^appVersion: //p' "$ROOT/charts/gputrace/Chart.yaml")"

add_shell "$OUT/minio"
add_program "$OUT/minio" "$DEV/s3/bin/minio" /bin/minio
pack_image "$OUT/minio" localhost/minio:test '{"Env": ["PATH=/bin"]}'

rootfs=$OUT/pytorch
add_shell "$rootfs"
# conda-forge's builds bring every library but glibc.
add_program "$rootfs" /bin/true /bin/uses-glibc
glibc=$(dirname "$(ldd /bin/true | grep -o '/[^ ]*/libc\.so\.6')")
for library in libdl.so.2 libm.so.6 libpthread.so.0 libresolv.so.2 librt.so.1 libutil.so.1; do
    install -D "$glibc/$library" "$rootfs$glibc/$library"
done
mkdir -p "$rootfs"/{etc,opt/pytorch}
mkdir -m 1777 "$rootfs/tmp"
printf 'root:x:0:0::/tmp:/bin/sh\ntrainer:x:1000:1000::/tmp:/bin/sh\n' >"$rootfs/etc/passwd"
# The one in /opt/pytorch/bin names its interpreter by this machine's path.
printf '#!/opt/pytorch/bin/python\nfrom torch.distributed.run import main\nmain()\n' >"$rootfs/bin/torchrun"
chmod 755 "$rootfs/bin/torchrun"
[[ ${1-} != --with-pytorch ]] || cp -a "$DEV/pytorch/." "$rootfs/opt/pytorch"
pack_image "$rootfs" localhost/pytorch:test '{"Env": ["PATH=/bin:/opt/pytorch/bin"]}'
echo "Packed the images into .dev/images/"

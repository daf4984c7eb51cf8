#!/bin/bash
# Builds the Dockerfile with buildah and no registry, into the archive .dev/dockerfile/gputrace.tar.
#
# The Rust image that the Dockerfile names is stood in for by a base made here: this machine's Debian
# release and Rust toolchain, and the locked crates. The build itself has no network. Needs root.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$ROOT"

WORK=$DEV/dockerfile
BASE=localhost/gputrace-build:local
TAG=localhost/gputrace:$(sed -n 's/^appVersion: //p' charts/gputrace/Chart.yaml)

((EUID == 0)) || die "needs root"
scripts/install.sh buildah
mkdir -p "$WORK/tmp"
export TMPDIR=$WORK/tmp BUILDAH_ISOLATION=chroot
export CONTAINERS_STORAGE_CONF=$WORK/storage.conf
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s/storage"\nrunroot = "%s/run"\n' "$WORK" "$WORK" >"$CONTAINERS_STORAGE_CONF"

make_base() {
    local container rootfs sysroot
    buildah rmi --all --force
    container=$(buildah from scratch)
    rootfs=$(buildah mount "$container")
    # With no suite, it takes this machine's sources from its input.
    # shellcheck disable=SC2016 # apt expands these
    apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Identifier: Packages' 'Component: main' | sort -u |
        mmdebstrap --quiet --variant=essential --include=ca-certificates,gcc,libc6-dev --format=tar "" - - |
        tar -C "$rootfs" -x
    sysroot=$(rustc --print sysroot)
    cp -a "$sysroot/bin" "$sysroot/lib" "$rootfs/usr/local"
    mkdir "$rootfs/.cargo"
    cargo vendor --quiet --locked "$rootfs/vendor"
    printf '[source.crates-io]\nreplace-with = "vendor"\n[source.vendor]\ndirectory = "/vendor"\n' >"$rootfs/.cargo/config.toml"
    buildah config --env PATH=/usr/local/bin:/usr/bin:/bin "$container"
    buildah commit --quiet --rm "$container" "$BASE"
}

once dockerfile "$(rustc --version), Cargo.lock $(sha256sum <Cargo.lock | cut -c1-12)" make_base
unshare --net buildah build --pull-never --build-arg "BUILD_IMAGE=$BASE" --tag "$TAG" .
rm -f "$WORK/gputrace.tar"
buildah push --quiet "$TAG" "docker-archive:$WORK/gputrace.tar:$TAG"
buildah rmi "$TAG"
ls -l "$WORK/gputrace.tar"

#!/bin/bash
# Builds what a release publishes into dist/: the plugin's archive, its krew manifest, the standalone
# agent's archive, the chart, and install.yaml.
#
#   dist.sh [plugin | standalone | rest]    the default is all. `rest` takes in every archive that is in dist/.
#
# IMAGE is the image's repository, HOME_URL the project's page, and RELEASE_URL the address under which dist/ will be served.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
cd "$ROOT"

VERSION=$(sed -n 's/^appVersion: //p' charts/gputrace/Chart.yaml)
IMAGE=${IMAGE:-localhost/gputrace}
HOME_URL=${HOME_URL:-https://example.com/gputrace}
RELEASE_URL=${RELEASE_URL:-$HOME_URL/v$VERSION}
DIST=${DIST:-$ROOT/dist}
PROFILE=${GPUTRACE_PROFILE:-release}
PLATFORM=$(uname -s | tr '[:upper:]' '[:lower:]')_$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
mkdir -p "$DIST"

dist_plugin() {
    if [[ $PLATFORM == linux_* ]]; then
        GPUTRACE_PROFILE=$PROFILE build_only --bin kubectl-gputrace
    else
        # The whole workspace's features would bring in the agent's Linux code.
        cargo build --locked --profile "$PROFILE" --package kubectl-gputrace
    fi
    cp "$(dirname "$BUILD")/$PROFILE/kubectl-gputrace" LICENSE "$WORK"
    "$WORK/kubectl-gputrace" completion >"$WORK/kubectl_complete-gputrace"
    chmod 755 "$WORK/kubectl_complete-gputrace"
    # Its plots come from plotters, whose licence travels with it.
    cp "$(dirname "$(cargo metadata --format-version 1 --locked | grep -o '/[^"]*/plotters-[0-9.]*/Cargo.toml')")/LICENSE" "$WORK/LICENSE.plotters"
    tar -C "$WORK" -czf "$DIST/kubectl-gputrace_v${VERSION}_$PLATFORM.tar.gz" kubectl-gputrace kubectl_complete-gputrace LICENSE LICENSE.plotters
}

# It runs only on Linux.
dist_standalone() {
    [[ $PLATFORM == linux_* ]] || return 0
    local program=$BUILD/gputrace-standalone
    if [[ $PROFILE == debug ]]; then build_only --bin gputrace-standalone; else program=$(build_standalone); fi
    cp "$program" LICENSE examples/standalone/gputrace.service "$WORK"
    tar -C "$WORK" -czf "$DIST/gputrace-standalone_v${VERSION}_$PLATFORM.tar.gz" gputrace-standalone gputrace.service LICENSE
}

krew_manifest() {
    local archive os arch
    cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: gputrace
spec:
  version: v$VERSION
  homepage: $HOME_URL
  shortDescription: Trace running PyTorch jobs
  description: |
    Takes on-demand GPU traces of PyTorch jobs, downloads them, and says why a job is slow.
  caveats: |
    The cluster needs gputrace's operator and agents. Check with: kubectl gputrace doctor
    For tab completion, save the output of \`kubectl gputrace completion\` as a program
    named kubectl_complete-gputrace on your PATH.
  platforms:
END
    for archive in "$DIST/kubectl-gputrace_v${VERSION}_"*.tar.gz; do
        IFS=_ read -r _ _ os arch < <(basename "$archive" .tar.gz)
        cat <<END
    - selector: {matchLabels: {os: $os, arch: $arch}}
      uri: $RELEASE_URL/$(basename "$archive")
      sha256: "$(sha256sum <"$archive" | cut -c1-64)"
      bin: kubectl-gputrace
END
    done
}

render_injection() {
    helm template gputrace "$WORK/chart" --namespace gputrace --show-only templates/injection.yaml \
        --api-versions "admissionregistration.k8s.io/$1/MutatingAdmissionPolicy"
}

dist_rest() {
    scripts/install.sh control-plane
    PATH=$DEV/control-plane/bin:$PATH
    krew_manifest >"$DIST/gputrace.yaml"
    cp -r charts/gputrace "$WORK/chart"
    cp LICENSE "$WORK/chart"
    sed -i "s|^  repository: .*|  repository: $IMAGE|" "$WORK/chart/values.yaml"
    helm package "$WORK/chart" --destination "$DIST" >/dev/null
    { cat examples/gitops/namespace.yaml && helm template gputrace "$WORK/chart" --namespace gputrace; } |
        grep -v 'app.kubernetes.io/managed-by: Helm' >"$DIST/install.yaml"
    # Kubernetes serves v1 from 1.36. Earlier releases serve v1beta1 behind a feature gate, or nothing.
    render_injection v1 >"$DIST/injection.yaml"
    render_injection v1beta1 >"$DIST/injection-v1beta1.yaml"
}

case ${1-} in
    plugin | standalone | rest) "dist_$1" ;;
    "")
        dist_plugin
        dist_standalone
        dist_rest
        ;;
    *) die "no part named '$1'; there are plugin, standalone and rest" ;;
esac
ls "$DIST"

name: ci

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
      - run: make lint
      # CI is unset because the test on the public traces is skipped here.
      - run: sudo --preserve-env env -u CI "PATH=$PATH" make test

  plugin:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install 1.95 --profile minimal
      - run: scripts/dist.sh plugin
      - run: scripts/dist.sh standalone
      - uses: actions/upload-artifact@v4
        with: {name: "plugin-${{ matrix.runner }}", path: dist/*.tar.gz}

  image:
    if: github.ref_type == 'tag'
    needs: test
    strategy:
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the chart's version
        run: 'grep --fixed-strings --line-regexp "appVersion: ${GITHUB_REF_NAME#v}" charts/gputrace/Chart.yaml'
      - name: Build and push the image of this architecture
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          tagged=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
          docker build --tag "$tagged" .
          docker run --rm "$tagged" --version
          docker push "$tagged"

  release:
    needs: [plugin, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      id-token: write # for cosign's keyless signature
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - uses: sigstore/cosign-installer@v3
      - uses: anchore/sbom-action/download-syft@v0
      - name: Join both architectures under one tag, and sign that with its SBOM
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          tagged=$IMAGE:${GITHUB_REF_NAME#v}
          docker buildx imagetools create --tag "$tagged" "$tagged-amd64" "$tagged-arm64"
          pinned=$IMAGE@$(docker buildx imagetools inspect "$tagged" --format '{{json .Manifest}}' | jq --raw-output .digest)
          mkdir dist
          # The image holds only our programs, so their crates are its contents.
          syft scan file:Cargo.lock --source-name "$pinned" --output spdx-json=dist/sbom.spdx.json
          cosign sign --yes "$pinned"
          cosign attest --yes --type spdxjson --predicate dist/sbom.spdx.json "$pinned"
      - uses: actions/download-artifact@v4
        with: {pattern: plugin-*, merge-multiple: true, path: dist}
      - name: Publish
        run: |
          export HOME_URL=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY
          RELEASE_URL=$HOME_URL/releases/download/$GITHUB_REF_NAME scripts/dist.sh rest
          gh release create "$GITHUB_REF_NAME" --generate-notes dist/*

name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade test builds the last release.
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      ARCH: ${{ matrix.arch }}
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: sudo apt-get update && sudo apt-get install -y qemu-user-static
      - name: Build the binary
        run: |
          # The lab has not run on Arm.
          if [[ $ARCH == amd64 ]]; then make ordered-binary; else packaging/build.sh; fi
          binary=target/$(uname -m)-unknown-linux-gnu/release/slurm-node-agent
          version=$("$binary" --version)
          if [[ v${version#* } != "$GITHUB_REF_NAME" ]]; then
            echo "The tag is $GITHUB_REF_NAME, and the binary is $version" >&2
            exit 1
          fi
          echo "BINARY=$binary" >>"$GITHUB_ENV"
      - run: make packages BINARY="$BINARY"
      - run: make image IMAGE_BINARY="$BINARY" ARCH="$ARCH"
      - run: make chart
        if: matrix.arch == 'amd64'
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist/
          if-no-files-found: error

  publish:
    needs: [test, build]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Write the checksums
        run: |
          files=(*)
          sha256sum -- "${files[@]}" >SHA256SUMS
      - name: Attach everything to the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          gh release view "$GITHUB_REF_NAME" >/dev/null 2>&1 ||
            gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
          gh release upload "$GITHUB_REF_NAME" --clobber ./*

  # The variable REGISTRY is a host and a path. REGISTRY_USER and the secret REGISTRY_PASSWORD may push there.
  registry:
    needs: publish
    if: vars.REGISTRY != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_USER: ${{ vars.REGISTRY_USER }}
      REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - name: Push the image for both architectures
        run: |
          podman login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          podman manifest create release
          for archive in slurm-node-agent-image-*.tar; do podman manifest add release "docker-archive:$archive"; done
          podman manifest push --all release "docker://$REGISTRY/slurm-node-agent:${GITHUB_REF_NAME#v}"
      - name: Push the chart
        run: |
          helm registry login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}" <<<"$REGISTRY_PASSWORD"
          helm push slurm-node-agent-*.tgz "oci://$REGISTRY/charts"

  # The variable SIGNING_KEY is the key's fingerprint, and the secret SIGNING_SECRET_KEY its export, with no passphrase.
  repositories:
    needs: publish
    if: vars.SIGNING_KEY != ''
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    environment: github-pages
    permissions:
      contents: read
      pages: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Fetch the packages of the last ten releases, so that a host can stay on one
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release list --exclude-drafts --limit 10 --json tagName --jq '.[].tagName' | while read -r tag; do
            gh release download "$tag" --dir dist --pattern '*.deb' --pattern '*.rpm'
          done
      - name: Build and sign the repositories
        env:
          SIGNING_KEY: ${{ vars.SIGNING_KEY }}
          SIGNING_SECRET_KEY: ${{ secrets.SIGNING_SECRET_KEY }}
        run: |
          gpg --batch --import <<<"$SIGNING_SECRET_KEY"
          make repo
      - uses: actions/upload-pages-artifact@v3
        with:
          path: dist/repo
      - uses: actions/deploy-pages@v4

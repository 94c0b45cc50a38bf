# A tag such as v1.2.3 makes a draft release. A run by hand only builds and tries the packages.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yml

  build:
    strategy:
      matrix:
        include:
          # The image's glibc is older than the runner's, so the binary runs on more systems.
          - { runner: ubuntu-24.04, image: "rust:1.95-bookworm" }
          - { runner: ubuntu-24.04-arm, image: "rust:1.95-bookworm" }
          - { runner: macos-15, image: "" }
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.image }}
    timeout-minutes: 90
    env:
      RUSTUP_TOOLCHAIN: "1.95"
    steps:
      - uses: actions/checkout@v7
      - if: matrix.image != ''
        run: apt-get update -q && apt-get install -y -q python3-venv
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --no-self-update
      - run: |
          python3 -m venv "$RUNNER_TEMP/tools"
          "$RUNNER_TEMP/tools/bin/pip" install 'maturin==1.17.*'
          PATH="$RUNNER_TEMP/tools/bin:$PATH" packaging/release.sh dist
      - name: The tag names the version that was built
        if: github.ref_type == 'tag'
        run: ls dist/skillpen-"${GITHUB_REF_NAME#v}"-*.tar.gz
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          path: dist

  try:
    needs: build
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          name: ${{ matrix.runner }}
          path: dist
      - run: pipx install uv
      - run: interop/emulated.sh uvx --from dist/*.whl skillpen
      - name: Run a skill as a user of Ubuntu does, with AppArmor left on
        if: runner.os == 'Linux'
        run: |
          uvx --from dist/*.whl skillpen doctor --apparmor-profile | sudo tee /etc/apparmor.d/skillpen
          sudo apparmor_parser -r /etc/apparmor.d/skillpen
          python3 interop/mcp/first_call.py uvx --from dist/*.whl skillpen mcp serve

  draft:
    if: github.ref_type == 'tag'
    needs: [test, try]
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --generate-notes
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}

#!/usr/bin/env bash
# Type-checks the workspace for Linux on Arm and for macOS. Nothing is linked or run. Zig compiles the
# dependencies' C, since it has both systems' headers. It needs micromamba, and no root.
set -euo pipefail

tools=$PWD/target/other-targets
if [[ ! -x $tools/python/bin/cargo-zigbuild ]]; then
  micromamba create -q -y -p "$tools/conda" -c conda-forge rust=1.95 rust-src=1.95 zig=0.15 >/dev/null
  python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install -q --no-deps cargo-zigbuild
fi
export PATH=$tools/conda/bin:$tools/python/bin:$PATH CARGO_TARGET_DIR=$tools/build

# conda-forge has no standard library of this version for Linux on Arm, so it is made from its source.
for target in aarch64-apple-darwin aarch64-unknown-linux-gnu; do
  RUSTC_BOOTSTRAP=1 cargo-zigbuild check -Z build-std --workspace --locked --keep-going --target "$target"
done

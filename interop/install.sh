#!/usr/bin/env bash
# Installs skillpen in each way that docs/installing.md gives, and runs it away from the checkout.
# The wheel and the archive are the real release files. With --debug they are debug builds, which take minutes less.
set -euo pipefail

top=$PWD
place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
export SKILLPEN_HOME=$place/data UV_CACHE_DIR=$place/uv UV_PYTHON=/usr/bin/python3

# Each way starts with no data, in an empty folder.
runs_skills() {
  rm -rf "$SKILLPEN_HOME"
  cd "$(mktemp -d -p "$place")"
  "$@" run sandbox-smoke scripts/smoke.py </dev/null | grep '"confined": true' >/dev/null
  "$@" run csv-report scripts/report.py -- assets/sample.csv </dev/null >/dev/null
  grep -q '<svg' chart.svg
  echo "ok $*"
}

# Without cargo on the PATH, nothing could be compiled.
has_guest() {
  guest=$(PATH=/nowhere "$1" image guest)
  "$guest" version
  if ldd "$guest" 2>&1 | grep '\.so'; then return 1; fi
}

/usr/bin/python3 -m venv "$place/tools"
"$place/tools/bin/pip" install -q --retries 10 'maturin==1.17.*' 'uv==0.13.*'
PATH=$place/tools/bin:$PATH packaging/release.sh "$@" "$place/dist"
(cd "$place/dist" && shasum -a 256 --check ./*.sha256)
# RHEL 9 has glibc 2.34, so it could not install a wheel with a later tag.
wheel=$(ls "$place"/dist/skillpen-*-py3-none-manylinux_2_34_*.whl)

tar -xzf "$place"/dist/*.tar.gz -C "$place"
ls "$place"/skillpen-*/{README.md,LICENSE-{APACHE,MIT},apparmor/skillpen,completions/_skillpen} >/dev/null
runs_skills "$place"/skillpen-*/skillpen
has_guest "$place"/skillpen-*/skillpen
(cd "$top" && SKILLPEN=$(echo "$place"/skillpen-*/skillpen) interop/docs.sh)

/usr/bin/python3 -m venv "$place/pip"
"$place/pip/bin/pip" install -q --no-index "$wheel"
runs_skills "$place/pip/bin/skillpen"
has_guest "$place/pip/bin/skillpen"
(cd "$top" && export SKILLPEN=$place/pip/bin/skillpen && interop/docs.sh && interop/mcp.sh)

uvx=("$place/tools/bin/uvx" --quiet --offline --from "$wheel" skillpen)
runs_skills "${uvx[@]}"
/usr/bin/python3 "$top/interop/mcp/first_call.py" "${uvx[@]}" mcp serve
"$top/interop/emulated.sh" "${uvx[@]}"
"${uvx[@]}" doctor --apparmor-profile | grep "^profile skillpen \"$UV_CACHE_DIR/[^/]*/\*/bin/skillpen\""

cd "$top"
cargo install --git "file://$top" skillpen --locked --debug --root "$place/cargo" --target-dir "$top/target" --quiet \
  --config .cargo/config.toml
runs_skills "$place/cargo/bin/skillpen"

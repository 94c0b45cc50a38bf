#!/usr/bin/env bash
# Runs the README's first two commands as they are written, in a fresh clone, as a user with no
# privileges. Root then runs the tests of cgroups and of the project, which work differently for it.
#
#   interop/readme.sh [FILE [COMMAND...]]
#
# The binary is copied to FILE, and COMMAND is run in the same clone, so that later checks need not build again.
set -euo pipefail
source interop/common.sh
export SKILLPEN_TEST_REQUIRE_VIEWS=1
copy=${1:+$(realpath -m "$1")}

stage=$(mktemp -d /var/tmp/skillpen-readme.XXXXXX)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/home"
git -c safe.directory='*' clone -q --no-hardlinks . "$stage/home/skillpen"
# Root's own toolchain is in a folder that others cannot enter.
mkdir "$stage/rust"
cp -a "$(rustc --print sysroot)"/{bin,lib} "$stage/rust/"
chmod -R a+rX "$stage"
chown -R "$ORDINARY_ID:$ORDINARY_ID" "$stage/home"
cd "$stage/home/skillpen"

as_ordinary_user() {
  setpriv --reuid "$ORDINARY_ID" --regid "$ORDINARY_ID" --clear-groups \
    env -u CARGO_HOME -u CARGO_TARGET_DIR -u RUSTUP_HOME -u XDG_CACHE_HOME -u XDG_CONFIG_HOME -u XDG_DATA_HOME \
    PATH="$stage/rust/bin:/usr/bin:/bin" HOME="$stage/home" "$@" </dev/null
}

mapfile -t commands < <(awk '/^```/ { if (inside) exit; inside = 1; next } inside' README.md)
if ((${#commands[@]} != 2)); then
  echo "The README's first block of code should have two commands, and has ${#commands[@]}." >&2
  exit 1
fi
for command in "${commands[@]}"; do
  echo "\$ $command (at $SECONDS s)"
  as_ordinary_user bash -ec "$command"
done
[[ -z $copy ]] || cp target/debug/skillpen "$copy"
(($# < 2)) || as_ordinary_user "${@:2}"

echo "As root (at $SECONDS s)"
tests=$(as_ordinary_user cargo test --workspace --no-run --message-format json | /usr/bin/python3 -c '
import json, sys
for artifact in map(json.loads, sys.stdin):
    if "crates/skillpen/" in artifact.get("manifest_path", "") and artifact["target"]["kind"] == ["test"]:
        print(artifact["executable"])')
CARGO_MANIFEST_DIR=$PWD/crates/skillpen SKILLPEN_TEST_REQUIRE_CGROUPS=1 run_tests "$tests" project:: files:: run:: lifetime:: drivers::

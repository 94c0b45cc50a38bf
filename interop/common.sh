# shellcheck shell=bash
# Shared by the interop suites, which run as root from the top of the repository.

ORDINARY_ID=54321

# Copies the binary and its tests to a new folder that any user can read, and names it in $stage.
stage_tests() {
  local built
  built=$(cargo test --workspace --no-run --message-format json | /usr/bin/python3 -c '
import json, sys
for artifact in map(json.loads, sys.stdin):
    if "crates/skillpen/" in artifact.get("manifest_path", "") and artifact.get("executable"):
        if artifact["target"]["kind"] == ["test"] or not artifact["profile"]["test"]:
            print(artifact["target"]["name"], artifact["executable"])')
  stage=$(mktemp -d /var/tmp/skillpen-interop.XXXXXX)
  trap 'rm -rf "$stage"' EXIT
  while read -r name path; do
    strip -o "$stage/$name" "$path"
  done <<<"$built"
  mkdir "$stage/tests" "$stage/home"
  cp -R crates/skillpen/tests/cases "$stage/tests/"
  chmod -R a+rX "$stage"
  chown "$ORDINARY_ID" "$stage/home"
}

# Replaces the calling shell with a command that runs as a user with no privileges.
become_ordinary_user() {
  cd "$stage" || exit
  exec setpriv --reuid "$ORDINARY_ID" --regid "$ORDINARY_ID" --clear-groups \
    env -u XDG_CACHE_HOME -u XDG_DATA_HOME PATH=/usr/bin:/bin HOME="$stage/home" \
    CARGO_BIN_EXE_skillpen="$stage/skillpen" CARGO_MANIFEST_DIR="$stage" CARGO_TARGET_TMPDIR="$stage/home" "$@"
}

# These three take the arguments of a test binary.
cargo_tests() { cargo test --workspace --test it --quiet -- "$@"; }
staged_tests() { CARGO_BIN_EXE_skillpen=$stage/skillpen CARGO_MANIFEST_DIR=$stage "$stage/it" "$@"; }
ordinary_users_tests() { (become_ordinary_user "$stage/it" "$@"); }

# run_tests TESTS ARGUMENT... runs a test binary, or one of the three above. A test binary passes when a
# filter selects nothing, as it would after a module is renamed, so this fails in that case.
run_tests() {
  local tests=$1 arguments=("${@:2}") options=() filters=() filter
  shift
  while (($#)); do
    case $1 in
      --skip)
        selects_tests "$tests" --include-ignored "$2" || return
        options+=("$1" "$2") && shift
        ;;
      --color | --format | --test-threads) shift ;;
      -*) options+=("$1") ;;
      *) filters+=("$1") ;;
    esac
    shift
  done
  for filter in "${filters[@]:-}"; do
    selects_tests "$tests" "${options[@]}" "$filter" || return
  done
  "$tests" "${arguments[@]}"
}

selects_tests() {
  local listed ignored=
  listed=$("$@" --list) || return
  # The list also has the ignored tests that would not be run.
  if [[ " $* " != *" --ignored "* && " $* " != *" --include-ignored "* ]]; then
    ignored=$("$@" --list --ignored) || return
  fi
  if [[ $(grep ': test$' <<<"$listed") == "$(grep ': test$' <<<"$ignored")" ]]; then
    echo "No test is selected by: ${*:2}" >&2
    return 1
  fi
}

#!/bin/sh
# Stands before uv. `uv run` on one of the skill's own scripts would download the packages that are
# installed already, so that script is run directly. All else goes to the real uv.

run_own_script() {
  while :; do
    case ${1-} in
      -q | --quiet | -s | --script | --no-project | --isolated | --frozen | --locked | --offline | --)
        shift
        ;;
      --with=* | --python=* | --project=* | python | python3) shift ;;
      --with | --python | -p | --project) shift 2 ;;
      *) break ;;
    esac
  done
  case $(realpath -eq -- "${1-}") in
    "$SKILL_DIR"/*.py) command -v python >/dev/null && exec python "$@" ;;
  esac
}

if [ "${1-}" = run ] && [ -n "${SKILL_DIR-}" ]; then
  after_run() { shift && run_own_script "$@"; }
  after_run "$@"
fi
exec /opt/skillpen/uv "$@"

# shellcheck shell=bash disable=SC2154
# Shared by the suites that need the runtime image. It builds on common.sh.

# Stages the tests, starts an engine that has the runtime image, and names the static guest in $guest.
# Both are kept in the target folder for as long as their sources stay the same.
start_engine_with_runtime() {
  local kept=${CARGO_TARGET_DIR:-target}/interop-runtime sources
  sources=$(find crates/{guest,jail,sandbox} packaging/runtime interop/base-image.sh Cargo.{toml,lock} -type f -print0 |
    sort -z | xargs -0 sha256sum | sha256sum)
  stage_tests
  started=() guest=$stage/guest
  trap 'kill "${started[@]}" 2>/dev/null || :; wait; rm -rf "$stage"' EXIT
  export SKILLPEN_HOME=$stage/builder DOCKER_HOST=unix://$stage/engine/runc.socket
  interop/engine.sh "$stage/engine" 2>"$stage/engine.log" &
  started+=($!)
  until [[ -S $stage/engine/runsc.socket ]]; do
    kill -0 "${started[0]}" || { cat "$stage/engine.log"; exit 1; }
    sleep 0.1
  done

  if [[ $(cat "$kept/sources" 2>/dev/null) == "$sources" ]]; then
    cp "$kept/guest" "$guest"
    podman --url "$DOCKER_HOST" load -q -i "$kept/image.tar" >/dev/null
  else
    build_runtime
    rm -rf "$kept" && mkdir "$kept"
    cp "$guest" "$kept/guest"
    podman --url "$DOCKER_HOST" save -q -o "$kept/image.tar" "$(runtime_image)"
    echo "$sources" >"$kept/sources"
  fi
}

runtime_image() {
  echo "localhost/skillpen-runtime:$("$stage/skillpen" --version | cut -d' ' -f2)"
}

build_runtime() {
  local base built
  interop/base-image.sh "$stage/base" &
  base=$!
  built=$("$stage/skillpen" image guest 2>"$stage/guest.log") || { cat "$stage/guest.log"; exit 1; }
  cp "$built" "$guest"
  wait "$base"
  tar -C "$stage/base" -cf "$stage/base.tar" .
  podman --url "$DOCKER_HOST" import -q "$stage/base.tar" localhost/base >/dev/null
  rm -rf "$stage"/base{,.tar}
  "$stage/skillpen" image build --base localhost/base --guest "$guest" --network host >/dev/null 2>"$stage/image.log" ||
    { cat "$stage/image.log"; exit 1; }
}

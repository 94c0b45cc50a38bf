# shellcheck shell=bash
# Shared by the suites for hosted MCP servers.

# Moves to a new folder with `data` for skillpen and `work` for servers. $top is the repository.
enter_folder() {
  export top=$PWD
  if [[ -z ${SKILLPEN:-} ]]; then
    cargo build --workspace
    SKILLPEN=$PWD/target/debug/skillpen
  fi
  folder=$(mktemp -d)
  trap 'kill "${server:-}" 2>/dev/null; wait; rm -rf "$folder"' EXIT
  export SKILLPEN SKILLPEN_HOME=$folder/data
  cd "$folder" || exit
  mkdir data work
  chmod a+rx . work
}

# Names its address in $url.
start_serving() {
  local announcement
  exec 3< <(exec "$SKILLPEN" serve --listen 127.0.0.1:0 2>server.log)
  server=$!
  read -r -u 3 announcement
  export url=${announcement##* }
}

# shellcheck shell=bash
# Node 22, the official MCP clients and the conformance suite, for the suites that need them.

# Installs them once, and names their folder in $clients. Afterwards `node` and `conformance` are on
# the PATH, $clients/python/bin/python has the Python SDK, and a script copied to $clients finds the npm packages.
install_mcp_clients() {
  clients=${SKILLPEN_MCP_CLIENTS:-$PWD/target/mcp-clients}
  mkdir -p "$clients"
  export PATH=$clients/node_modules/.bin:$clients/node/bin:$PATH
  (
    flock 9
    cmp -s "${BASH_SOURCE[0]}" "$clients/installed" && exit
    rm -rf "$clients"/{node,node_modules,python,package*.json}
    micromamba create -q -y -p "$clients/node" -c conda-forge nodejs=22 >/dev/null
    npm install --prefix "$clients" --silent --ignore-scripts --no-audit --no-fund \
      @modelcontextprotocol/{client@2.6,server@2.6,sdk@1.32,conformance@0.2.0-alpha.12}
    /usr/bin/python3 -m venv "$clients/python"
    "$clients/python/bin/pip" install -q 'mcp==2.4.*'
    cp "${BASH_SOURCE[0]}" "$clients/installed"
  ) 9>"$clients/lock"
}

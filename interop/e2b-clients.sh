# shellcheck shell=bash
# The official E2B SDKs, for Python and for Node 22.
source interop/mcp-clients.sh

# Installs them once, and names their folder in $sdks. Afterwards `node` is on the PATH,
# $sdks/python/bin/python has the Python SDKs, and $sdks/node_modules has the npm ones.
install_e2b_clients() {
  install_mcp_clients
  sdks=${SKILLPEN_E2B_CLIENTS:-$PWD/target/e2b-clients}
  mkdir -p "$sdks"
  (
    flock 9
    cmp -s "${BASH_SOURCE[0]}" "$sdks/installed" && exit
    rm -rf "$sdks"/{node_modules,python,package*.json}
    npm install --prefix "$sdks" --silent --ignore-scripts --no-audit --no-fund e2b@2.62 @e2b/code-interpreter@2.9
    /usr/bin/python3 -m venv "$sdks/python"
    "$sdks/python/bin/pip" install -q 'e2b==2.68.*' 'e2b-code-interpreter==2.11.*' pytest
    cp "${BASH_SOURCE[0]}" "$sdks/installed"
  ) 9>"$sdks/lock"
}

#!/usr/bin/env bash
# The real Claude Code, Codex, Gemini CLI, Copilot CLI, OpenCode and pi, against a stand-in for the model. They
# run in a network namespace that has only loopback. Arguments go to pytest.
set -euo pipefail

apt-get install -y -qq --no-install-recommends bubblewrap iproute2 ripgrep socat >/dev/null
agents=${SKILLPEN_AGENTS:-$PWD/target/agents}
export PATH=$agents/node_modules/.bin:$agents/node/bin:/usr/bin:/bin:$PATH
if ! cmp -s "$0" "$agents/installed"; then
  rm -rf "$agents"
  micromamba create -q -y -p "$agents/node" -c conda-forge nodejs=24 >/dev/null
  npm install --prefix "$agents" --silent --no-audit --no-fund \
    @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 @github/copilot@1.0.102 \
    opencode-ai@1.19.5 @earendil-works/pi-coding-agent@1.11.0
  /usr/bin/python3 -m venv "$agents/python"
  "$agents/python/bin/pip" install -q pexpect pytest
  cp "$0" "$agents/installed"
fi
if [[ -z ${SKILLPEN:-} ]]; then
  cargo build --workspace
  SKILLPEN=$PWD/target/debug/skillpen
fi
# Not below /tmp, where the agents' sandboxes let every command write.
folder=$(mktemp -d /var/tmp/skillpen-agents.XXXXXX)
trap 'rm -rf "$folder"' EXIT

SKILLPEN=$SKILLPEN PYTHONDONTWRITEBYTECODE=1 unshare --net sh -c 'ip link set lo up && exec "$@"' sh \
  "$agents/python/bin/pytest" -q --tb=short -p no:cacheprovider --basetemp "$folder/runs" interop/agents "$@"

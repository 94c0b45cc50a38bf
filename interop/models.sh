#!/usr/bin/env bash
# The model adapters against llama.cpp and the official SDKs, and against each provider whose key is set.
set -euo pipefail
source interop/common.sh

kept=$PWD/target/models
[[ -x $kept/llama/bin/llama-server ]] || micromamba create -q -y -p "$kept/llama" -c conda-forge 'llama.cpp=*=cpu*'
if [[ ! -f $kept/smol.gguf ]]; then
  python3 -m venv "$kept/python"
  "$kept/python/bin/pip" install -q anthropic openai gguf huggingface_hub safetensors
  "$kept/python/bin/python" interop/models/to_gguf.py "$kept/partial.gguf"
  mv "$kept/partial.gguf" "$kept/smol.gguf"
fi

port=$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
"$kept/llama/bin/llama-server" --model "$kept/smol.gguf" --host 127.0.0.1 --port "$port" --jinja \
  --ctx-size 4096 --parallel 1 --temp 0 --api-key llama-test-key >"$kept/llama.log" 2>&1 &
server=$!
trap 'kill "$server"' EXIT
export SKILLPEN_TEST_LLAMA=http://127.0.0.1:$port SKILLPEN_TEST_SDKS=$kept/python/bin/python
curl -fsS --noproxy '*' --retry 60 --retry-delay 1 --retry-all-errors -o /dev/null "$SKILLPEN_TEST_LLAMA/health" 2>/dev/null

tests=(chat::peers)
for provider in anthropic openai; do
  key=${provider^^}_API_KEY
  if [[ -n ${!key:-} ]]; then tests+=("chat::live::$provider"); else echo "not run: $provider, since $key is not set"; fi
done
run_tests cargo_tests --ignored --test-threads 1 "${tests[@]}"

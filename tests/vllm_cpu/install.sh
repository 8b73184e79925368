#!/usr/bin/env bash
# The stock vLLM wheel in an environment of its own, with dyemark's base install and without CUDA's gigabytes.
set -euo pipefail
folder=$1
"${PYTHON:-python3}" -m venv --clear "$folder"
pip=("$folder/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-warn-conflicts)
"${pip[@]}" --no-deps vllm==0.36.0 triton==3.8.0
# The wheel lists what every platform needs first, and what only CUDA needs from torch onwards.
sed -n '/^Requires-Dist: torch==/q; s/^Requires-Dist: //p' \
  "$folder"/lib/*/site-packages/vllm-*.dist-info/METADATA > "$folder/requirements.txt"
"${pip[@]}" --constraint constraints.txt --requirement "$folder/requirements.txt" torch pytest \
  --editable . --editable tests/vllm_cpu/shim
# Each of an engine's processes starts a third sooner when the collector runs less often.
echo 'import gc; gc.set_threshold(100_000)' > "$(echo "$folder"/lib/*/site-packages)/collector.pth"
# Out of the default path, the plugin's entry point is seen only by the engines that should have it.
mkdir "$folder/plugin"
mv "$folder"/lib/*/site-packages/dyemark-*.dist-info "$folder/plugin"

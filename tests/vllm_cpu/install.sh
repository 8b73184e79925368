#!/usr/bin/env bash
# The stock vLLM wheel in an environment of its own, with dyemark's base install and without its CUDA kernels' libraries.
set -euo pipefail
folder=$1
"$PYTHON" -m venv --clear --without-pip "$folder"
read -ra pip <<< "$UV --python $folder"
"${pip[@]}" --no-deps vllm==0.36.0
# The wheel lists what every platform needs first, and what only CUDA needs after torch. Its own torch brings
# a Triton whose interpreter still runs vLLM's kernels.
sed -n 's/^Requires-Dist: //p; /^torch==/q' "$folder"/lib/*/site-packages/vllm-*.dist-info/METADATA > "$folder/requirements.txt"
grep ^transformers constraints.txt >> "$folder/requirements.txt"
"${pip[@]}" --requirement "$folder/requirements.txt" pytest --editable . --editable tests/vllm_cpu/shim
# Each of an engine's processes starts a third sooner when the collector runs less often.
echo 'import gc; gc.set_threshold(100_000)' > "$(echo "$folder"/lib/*/site-packages)/collector.pth"
# Out of the default path, the plugin's entry point is seen only by the engines that should have it.
mkdir "$folder/plugin"
mv "$folder"/lib/*/site-packages/dyemark-*.dist-info "$folder/plugin"

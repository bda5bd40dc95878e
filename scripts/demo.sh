#!/usr/bin/env bash
# demo.sh BUILD: the main job on a Hopper GPU; elsewhere, the same fit on a shipped recording.
set -euo pipefail
build=$1
table=$build/demo-gemm.json

show() {
  printf '\n$ wavetune %s\n' "$*"
  "$build/wavetune" "$@"
}

if gpu=$("$build/benchmarks/gemm_bench" gpu 2>&1); then
  show tune gemm -o "$table"
  show explain "$table" m=300 n=4096 k=4096
  printf '\nLLM layer shapes that the tuner never measured:\n'
  "$build/benchmarks/gemm_bench" demo "$table"
else
  data=data/h100/gemm
  show fit $data.scatter.csv.gz --family gemm --device h100 -o "$table"
  show evaluate "$table" $data.llm.csv.gz --train $data.scatter.csv.gz --anchors $data.anchors.csv.gz
  show explain "$table" m=300 n=4096 k=4096
  printf '\nNo kernel ran here (%s).\n' "${gpu#gemm_bench: }"
  echo "The table was fitted to a shipped H100 recording of a Triton GEMM, and scored on other shapes."
fi

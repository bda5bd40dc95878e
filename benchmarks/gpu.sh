#!/usr/bin/env bash
# gpu.sh BUILD: tunes the GEMM from a cold cache and scores the table. With PAPER=1, the paper's
# method is tuned too, and scored in the same run. Writes benchmarks/results/GPU/.
set -euo pipefail
build=$1
if ! gpu=$("$build/benchmarks/gemm_bench" gpu); then
  echo "make bench needs a Hopper GPU; make bench-selection needs none" >&2
  exit 1
fi
work=$(mktemp -d)
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$work"' EXIT
# Outside $work, so that a late failure leaves the results before it.
results=$build/gpu-results
rm -rf "$results"
mkdir "$results"

# tune NAME OPTION...: one run from an empty cache, with its wall time and the GPU's peak memory.
tune() {
  local name=$1 start
  shift
  nvidia-smi --id="${CUDA_VISIBLE_DEVICES:-0}" --query-gpu=memory.used --format=csv,noheader,nounits \
    --loop-ms=500 >"$work/memory" &
  start=$(date +%s%3N)
  WAVETUNE_CACHE_DIR=$work/$name "$build/wavetune" tune gemm -o "$results/$name.json" \
    --recording "$work/$name.csv" "$@"
  echo "$name,$(($(date +%s%3N) - start)),$(sort -n "$work/memory" | tail -n 1)" >>"$results/tuning.csv"
  kill $!
}

echo "table,wall_ms,peak_gpu_mib" >"$results/tuning.csv"
tune gemm
tables=("$results/gemm.json=$results/gemm.csv")
if [[ ${PAPER:-0} == 1 ]]; then
  tune gemm-bilinear --model bilinear --budget 60s
  mv "$results/gemm-bilinear.json" "$work"
  tables+=("$work/gemm-bilinear.json=$results/gemm-bilinear.csv")
fi
cat "$work"/*.csv >"$work/measured"

export WAVETUNE_CACHE_DIR=$work/gemm
"$build/benchmarks/gemm_bench" score "$work/measured" "${tables[@]}"
"$build/benchmarks/timer_bench" >"$results/timer.csv"
for family in gemm grouped_gemm attention; do
  "$build/wavetune" fit "data/h100/$family.scatter.csv.gz" --family $family --device h100 \
    -o "$work/triton_$family.json" >/dev/null 2>&1
done
"$build/benchmarks/decision_bench" "$results/gemm.json" "$work"/triton_*.json >"$results/decisions.csv"
{
  echo "gpu,driver,cpu,cores,date"
  echo "$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader | head -n 1 | sed 's/, /,/'),$(
    sed -n 's/^model name\s*: //p' /proc/cpuinfo | head -n 1 | tr -d ,),$(nproc),$(date +%F)"
} >"$results/machine.csv"

rm -rf "benchmarks/results/$gpu"
mkdir -p benchmarks/results
cp -r "$results" "benchmarks/results/$gpu"

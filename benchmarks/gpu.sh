#!/usr/bin/env bash
# gpu.sh BUILD [KERNEL...]: tunes each built-in kernel from a cold cache, puts its table in tables/,
# and scores it in benchmarks/results/GPU/. Two more tables can be tuned, and scored in the same run:
# with PAPER=1, one by the paper's method; with PRIOR=GPU, one in 10 s from that GPU's shipped table.
# PYTHON must have PyTorch, whose kernels are the peers of all but the GEMM. KEEP names a folder for
# the caches and the recordings, which are otherwise deleted.
set -euo pipefail
build=$1
shift
[[ $# -gt 0 ]] || set -- gemm grouped_gemm attention attention64
if ! gpu=$("$build/benchmarks/gemm_bench" gpu); then
  echo "make bench needs a Hopper GPU; make bench-selection needs none" >&2
  exit 1
fi
for kernel; do
  if [[ -n ${PRIOR:-} && ($PRIOR == "$gpu" || ! -f tables/$kernel-$PRIOR.json) ]]; then
    echo "PRIOR must name another GPU than this $gpu, with a table tables/$kernel-GPU.json" >&2
    exit 2
  fi
done
work=${KEEP:-$(mktemp -d)}
mkdir -p "$work"
trap 'kill $(jobs -p) 2>/dev/null || true; [[ -n ${KEEP:-} ]] || rm -rf "$work"' EXIT
results=benchmarks/results/$gpu
mkdir -p "$results"
[[ -f $results/tuning.csv ]] || echo "table,wall_ms,peak_gpu_mib" >"$results/tuning.csv"

# tune NAME ARGUMENT...: one run from an empty cache, with its wall time and the GPU's peak memory.
tune() {
  local name=$1 start
  shift
  rm -rf "${work:?}/$name"
  nvidia-smi --id="${CUDA_VISIBLE_DEVICES:-0}" --query-gpu=memory.used --format=csv,noheader,nounits \
    --loop-ms=500 >"$work/memory" &
  start=$(date +%s%3N)
  WAVETUNE_CACHE_DIR=$work/$name "$build/wavetune" tune "$@" -o "$work/$name.json" \
    --recording "$work/$name.csv"
  sed -i "/^$name,/d" "$results/tuning.csv"
  echo "$name,$(($(date +%s%3N) - start)),$(sort -n "$work/memory" | tail -n 1)" >>"$results/tuning.csv"
  kill $!
  entries+=("$work/$name.json=$results/$name.csv")
  cat "$work/$name.csv" >>"$work/measured"
}

score_gemm() {
  "$build/benchmarks/gemm_bench" score "$work/measured" "${entries[@]}"
  "$build/benchmarks/timer_bench" >"$results/timer.csv"
  for family in gemm grouped_gemm attention; do
    "$build/wavetune" fit "data/h100/$family.scatter.csv.gz" --family $family --device h100 \
      -o "$work/triton_$family.json" >/dev/null 2>&1
  done
  "$build/benchmarks/decision_bench" "$work/gemm.json" "$work"/triton_*.json >"$results/decisions.csv"
  {
    echo "gpu,driver,cpu,cores,date"
    echo "$(nvidia-smi --query-gpu=name,driver_version --format=csv,noheader | head -n 1 | sed 's/, /,/'),$(
      sed -n 's/^model name\s*: //p' /proc/cpuinfo | head -n 1 | tr -d ,),$(OMP_NUM_THREADS= nproc),$(date +%F)"
  } >"$results/machine.csv"
}

for kernel; do
  op=("$kernel")
  [[ $kernel != attention64 ]] || op=(attention --head-dim 64)
  entries=()
  rm -f "$work/measured"
  tune "$kernel" "${op[@]}"
  # Rows of an earlier run would stand beside times that they were not measured with.
  rm -f "$results/$kernel"-{bilinear,prior}.csv
  sed -i -E "/^$kernel-(bilinear|prior),/d" "$results/tuning.csv"
  [[ ${PAPER:-0} != 1 ]] || tune "$kernel-bilinear" "${op[@]}" --model bilinear
  [[ -z ${PRIOR:-} ]] || tune "$kernel-prior" "${op[@]}" --prior "tables/$kernel-$PRIOR.json" --budget 10s
  cp "$work/$kernel.json" "tables/$kernel-$gpu.json"
  export WAVETUNE_CACHE_DIR=$work/$kernel
  if [[ $kernel == gemm ]]; then
    score_gemm
  else
    "${PYTHON:-python3}" benchmarks/torch_bench.py "$build/benchmarks/libwavetune_contest.so" \
      "$work/measured" "${entries[@]}"
  fi
done

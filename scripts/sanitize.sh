#!/usr/bin/env bash
# sanitize.sh BUILD: runs each path of the built-in kernels under compute-sanitizer's four tools, side
# by side. Needs a Hopper GPU.
set -euo pipefail
"$1/benchmarks/gemm_bench" gpu >/dev/null
check() {
  local report status=0 options=(--tool "$2" --error-exitcode 1 --print-limit 5)
  # CUDA 13.0's racecheck crashes on the FP8 products unless each launch blocks.
  [[ $2 != racecheck ]] || options+=(--force-blocking-launches)
  report=$(timeout 300 compute-sanitizer "${options[@]}" \
    "$1/tests/gpu_tests" --gtest_brief=1 --gtest_filter="$3.EachPathOnSmallShapes" 2>&1) || status=1
  printf '== %s, %s\n%s\n' "$3" "$2" "$report"
  return $status
}
for kernel in GemmKernel GroupedKernel ExpertLayer Fp8 Fp8Cache AttentionKernel; do
  for tool in memcheck synccheck initcheck racecheck; do check "$1" $tool $kernel & done
done
status=0
for job in $(jobs -p); do wait "$job" || status=1; done
exit $status

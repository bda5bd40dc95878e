#!/usr/bin/env bash
# sanitize.sh BUILD: runs each path of the GEMM under compute-sanitizer. Needs a Hopper GPU.
set -euo pipefail
"$1/benchmarks/gemm_bench" gpu >/dev/null
status=0
for tool in memcheck synccheck initcheck racecheck; do
  echo "== $tool"
  timeout 300 compute-sanitizer --tool "$tool" --error-exitcode 1 --print-limit 5 \
    "$1/tests/gpu_tests" --gtest_brief=1 --gtest_filter=GemmKernel.EachPathOnSmallShapes || status=1
done
exit $status

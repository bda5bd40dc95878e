#!/usr/bin/env bash
# lint.sh BUILD [--fix]: checks the format and lints all code, or with --fix formats it.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1
# From this version on clang-tidy skips system headers, which makes it several times as fast.
llvm=22
scripts/setup.sh clang-format-$llvm clang-tidy-$llvm
scripts/python_tools.sh "$build/venv" scripts/lint-requirements.txt
tools=$build/venv/bin

sources() { git ls-files -z --cached --others --exclude-standard -- "$@"; }
native=('*.c' '*.h' '*.cpp' '*.hpp' '*.cu' '*.cuh')

if [[ ${2:-} == --fix ]]; then
  sources "${native[@]}" | xargs -0 clang-format-$llvm -i
  "$tools/ruff" format --quiet .
  exit
fi

sources "${native[@]}" | xargs -0 clang-format-$llvm --dry-run --Werror
"$tools/ruff" format --check --quiet .
"$tools/ruff" check --quiet .
"$tools/mypy"
python3 benchmarks/render.py --check

sources '*.c' '*.cpp' | xargs -0 -P "$(nproc)" -n 4 clang-tidy-$llvm -p "$build" --quiet \
  --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-deprecated-declarations

# Device code, in configs that between them take every path. The check for cloned branches does not
# read the text of an asm statement.
device=(-x cuda -std=c++20 --cuda-device-only --cuda-gpu-arch=sm_90a -nocudainc -nocudalib
  -Wno-unknown-cuda-version -include scripts/cuda_builtins.h -Ikernels
  -DBLOCK_M=128 -DBLOCK_N=128 -DBLOCK_K=128 -DNUM_STAGES=2 -DROW_STEP=32 -DHEAD_DIM=128 -DRESIDENT_BLOCKS=1)
plain="-DSWAP_AB=0 -DSPLIT_K=1 -DCLUSTER_M=2 -DCLUSTER_N=2 -DPING_PONG=1 -DSTORE_BUFFERS=2 -DGATED=0 -DQUERY_STAGES=2"
swapped="-DSWAP_AB=1 -DSPLIT_K=2 -DCLUSTER_M=1 -DCLUSTER_N=1 -DPING_PONG=0 -DSTORE_BUFFERS=0 -DGATED=1 -DQUERY_STAGES=1"
for config in "-DELEMENT=bf16 $plain" "-DELEMENT=bf16 $swapped" "-DELEMENT=fp8 $swapped"; do
  # shellcheck disable=SC2086
  sources '*.cu' | xargs -0 -P "$(nproc)" -I{} clang-tidy-$llvm --quiet \
    --checks=-bugprone-branch-clone {} -- "${device[@]}" $config
done
echo "lint passed"

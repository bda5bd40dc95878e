#!/usr/bin/env bash
# fuzz.sh BUILD SECONDS [PARSER...]: fuzzes each parser for that long, under ASan and UBSan.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1/fuzz
seconds=$2
shift 2
llvm=22
scripts/setup.sh clang-$llvm libclang-rt-$llvm-dev
cmake -S . -B "$build" --log-level=WARNING -DWAVETUNE_FUZZ=ON -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_C_COMPILER=clang-$llvm -DCMAKE_CXX_COMPILER=clang++-$llvm \
  -DCMAKE_CXX_FLAGS='-O1 -g1 -w -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all'
cmake --build "$build" -j "$(nproc)" --target fuzz

seeds=$build/corpus
mkdir -p "$seeds"/{recording,shape_file,table,expression,model_config,fault_log,live}
for file in data/h100/*.scatter.csv.gz; do
  name=$(basename "$file" .gz)
  { zcat "$file" || true; } | head -n 4 | tee "$seeds/shape_file/$name" >"$seeds/recording/$name"
  gzip -kf "$seeds/shape_file/$name"
done
cp tests/fixtures/*.json "$seeds/table"
cp tests/fuzz/live/* "$seeds/live"
cp tests/fuzz/*.json "$seeds/model_config"
printf 'block_m=64 warps=4\tfaults on m=1\n' >"$seeds/fault_log/seed"
echo 'cdiv(a, c) * max(b % 3, min(a - d, 2)) / (1 + c)' >"$seeds/expression/seed"

(($# > 0)) || set -- $(ls "$seeds")
printf '%s\n' "$@" | xargs -P "$(nproc)" -I{} sh -c "
  PARSER={} '$build/fuzz' '$seeds/{}' -max_total_time=$seconds -timeout=10 -artifact_prefix='$build/' \
    >'$build/{}.log' 2>&1 || { tail -n 40 '$build/{}.log'; exit 1; }
  echo {}: \$(tail -n 1 '$build/{}.log')"

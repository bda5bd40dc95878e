#!/usr/bin/env bash
# test_engines.sh PYTHON FOLDER: unpacks the Python half of each serving engine that the plug-ins
# are tested against into FOLDER/NAME-VERSION, and installs what they import into FOLDER/packages.
set -euo pipefail
requirements=$(dirname "$0")/../tests/python/engine-requirements.txt
pip=("$1" -m pip --quiet --disable-pip-version-check)
if ! cmp -s "$requirements" "$2/packages/installed.txt"; then
  "${pip[@]}" install --no-deps --no-compile --upgrade --target "$2/packages" -r "$requirements"
  cp "$requirements" "$2/packages/installed.txt"
fi

for release in vllm-0.26.0 vllm-0.35.0 sglang-1.0.1; do
  [[ -d $2/$release ]] && continue
  "${pip[@]}" download --no-deps --only-binary :all: --python-version 3.12 --dest "$2/partial" \
    --platform manylinux_2_28_x86_64 --platform manylinux_2_34_x86_64 "${release/-/==}"
  "$1" - "$2/partial/$release"-*.whl "$2/partial/$release" <<'PYTHON'
import sys, zipfile
wheel = zipfile.ZipFile(sys.argv[1])
wheel.extractall(sys.argv[2], [n for n in wheel.namelist() if not n.endswith((".so", "-rs"))])
PYTHON
  mv "$2/partial/$release" "$2"
  rm -r "$2/partial"
done

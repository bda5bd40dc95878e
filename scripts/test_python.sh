#!/usr/bin/env bash
# test_python.sh BUILD: prints a Python that can build the module and run its tests. That is the
# one on the path if it has what they need, else a new environment, with the newest Triton and
# transformers, an old NVRTC and the serving engines beside it.
set -euo pipefail
cd "$(dirname "$0")/.."
needs='build nanobind pytest scikit_build_core torch triton'
if python3 -c "from importlib.util import find_spec; exit(not all(map(find_spec, '$needs'.split())))"
then
  python3 -c 'import sys; print(sys.executable)'
  exit
fi

mkdir -p "$1"
build=$(cd "$1" && pwd)
if ! cmp -s tests/python/requirements.txt "$build/venv/tests.txt"; then
  echo "installing PyTorch and the other test packages, about 3 GB; \`make test-cpp\` needs none" >&2
  scripts/python_tools.sh "$build/venv" tests/python/requirements.txt >&2
  "$build/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps \
    --upgrade --target "$build/newest-triton" triton >&2
  "$build/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile \
    --no-warn-conflicts --upgrade --target "$build/newest-transformers" transformers >&2
  "$build/venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --upgrade \
    --target "$build/nvrtc-12.8" 'nvidia-cuda-nvrtc-cu12==12.8.*' >&2
  cp tests/python/requirements.txt "$build/venv/tests.txt"
fi
scripts/test_engines.sh "$build/venv/bin/python" "$build/engines" >&2
echo "$build/venv/bin/python"

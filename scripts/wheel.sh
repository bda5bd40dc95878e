#!/usr/bin/env bash
# wheel.sh PYTHON BUILD [OPTION...]: makes a manylinux wheel in dist/. The options go to the build.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$(realpath -m "$2")/wheel
rm -rf "$tools"
"$1" -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check auditwheel patchelf
"$tools/bin/pip" wheel --disable-pip-version-check --no-deps --wheel-dir "$tools/plain" "${@:3}" .
PATH=$tools/bin:$PATH auditwheel repair --wheel-dir dist "$tools"/plain/*.whl

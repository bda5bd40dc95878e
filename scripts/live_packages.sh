#!/usr/bin/env bash
# live_packages.sh PYTHON FOLDER: installs the packages of the live benchmark into FOLDER, and puts
# the tests that each publishes into FOLDER/tests-of/NAME. It does nothing if they are there.
set -euo pipefail
requirements=$(dirname "$0")/../benchmarks/live-requirements.txt
cmp -s "$requirements" "$2/installed.txt" && exit
pip=("$1" -m pip --quiet --disable-pip-version-check)
rm -rf "$2"
"${pip[@]}" install --no-deps --no-compile --target "$2" -r "$requirements"

# torchao's tests are in its wheel, and Liger's in its source archive. Both are called `test`.
mkdir -p "$2"/tests-of/{liger,torchao}
mv "$2/test" "$2/tests-of/torchao"
"${pip[@]}" download --no-deps --no-binary liger-kernel --dest "$2" "$(grep ^liger "$requirements")"
tar -xzf "$2"/liger_kernel-*.tar.gz -C "$2/tests-of/liger" --strip-components 1 \
  --wildcards 'liger_kernel-*[0-9]/test/*.py'
rm "$2"/liger_kernel-*.tar.gz
cp "$requirements" "$2/installed.txt"

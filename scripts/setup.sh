#!/usr/bin/env bash
# Installs what the build lacks, and any packages named as arguments, on Debian and Ubuntu.
# Elsewhere CMake downloads the libraries, or names the ones that it cannot find.
set -euo pipefail
command -v apt-get >/dev/null || exit 0

missing=()
for program in cmake g++ git python3; do
  command -v "$program" >/dev/null || missing+=("$program")
done
for package in zlib1g-dev libfmt-dev nlohmann-json3-dev libcli11-dev libeigen3-dev \
  libgtest-dev libgmock-dev libbenchmark-dev "$@"; do
  [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == *"ok installed" ]] ||
    missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
((EUID == 0)) || as_root=(sudo)
echo "installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null ||
  echo "could not install them; going on with what is here" >&2

#!/usr/bin/env bash
# python_tools.sh FOLDER REQUIREMENTS: makes a virtual environment, and installs into it.
set -euo pipefail
python3 -c 'import ensurepip' 2>/dev/null || "$(dirname "$0")/setup.sh" python3-venv
[[ -x $1/bin/pip ]] || python3 -m venv "$1"
"$1/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$2"

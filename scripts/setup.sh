#!/usr/bin/env bash
# Make .venv with the pinned versions. `setup.sh dev` adds what the tests need.
set -euo pipefail
cd "$(dirname "$0")/.."
kind=${1:-user}
stamp=".venv/installed-$kind-$(cat pyproject.toml scripts/pins.txt | cksum | cut -d' ' -f1)"
[[ -e $stamp ]] && exit 0

echo "Installing into .venv. This takes a minute or two, once." >&2
if [[ ! -x .venv/bin/python ]]; then
  for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11} none; do
    "$python" -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null && break
  done
  [[ $python != none ]] || { echo "mcdist needs Python 3.11 to 3.14. Set PYTHON to one." >&2; exit 1; }
  "$python" -m venv .venv
fi
install=(.venv/bin/python -m pip install --quiet --disable-pip-version-check --constraint scripts/pins.txt)
if [[ $kind == dev ]]; then
  "${install[@]}" --editable '.[dev]'
  "${install[@]}" --no-deps icu-sepsis # only its data is read
else
  "${install[@]}" --editable .
fi
.venv/bin/python -m compileall -q mcdist
touch "$stamp"

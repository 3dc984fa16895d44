#!/usr/bin/env bash
# versions.sh oldest|newest [PYTEST ARGUMENTS]: run tests at one end of the versions that mcdist allows.
# oldest is Python 3.11 with scripts/oldest.txt, and newest is Python 3.14 with the pinned versions.
# A Python that is not on the path comes from conda-forge, through micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
tests=(tests/test_simulators_language.py)
case ${1:-} in
  oldest)
    version=3.11 pins=scripts/oldest.txt
    tests+=(tests/test_ray.py::test_actors_save_and_read_shards tests/test_ray.py::test_the_private_ray_keeps_to_itself)
    ;;
  newest)
    version=3.14 pins=scripts/pins.txt
    tests+=(tests/test_simulators_parameters.py)
    tests+=(tests/test_checks_of_builds.py::test_the_command_writes_its_files_and_exits_with_3_each_time)
    ;;
  *) echo "Name oldest or newest." >&2; exit 1 ;;
esac
place=.venv/versions/$1
shift
[[ $# == 0 ]] || tests=("$@")

python=python$version
if ! "$python" -c '' 2>/dev/null; then
  python=$place-python/bin/python
  [[ -x $python ]] || micromamba create --quiet --yes --prefix "$PWD/$place-python" --channel conda-forge "python=$version"
fi
[[ -x $place/bin/python ]] || "$python" -m venv "$place"
stamp=$place/installed-$(cat pyproject.toml "$pins" | cksum | cut -d' ' -f1)
if [[ ! -e $stamp ]]; then
  "$place/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --constraint "$pins" \
    --editable . hypothesis pandas polars pytest pytest-timeout
  touch "$stamp"
fi
unset PYTHONDONTWRITEBYTECODE # only the few modules that are used get compiled, and Ray's workers need them so
exec "$place/bin/python" -m pytest -q -p no:cacheprovider "${tests[@]}"

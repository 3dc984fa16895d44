#!/usr/bin/env bash
# arm.sh [NAME ...]: check that an emulated Arm CPU gives this machine's bits, in the runs of bits.py.
# It needs Debian 12 or 13 and its qemu-user. Debian's Python for arm64 and the wheels go to .venv-arm/.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-.venv/bin/python}
arm=$(realpath -m "${ARM_FOLDER:-.venv-arm}")
command -v qemu-aarch64 >/dev/null || { echo "Install qemu-user first." >&2; exit 1; }

if [[ ! -e $arm/root ]]; then
  mkdir -p "$arm"/apt/{lists,archives}/partial "$arm/unpacked"
  touch "$arm/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::State="$arm/apt" -o Dir::State::status="$arm/apt/status" -o Dir::Cache="$arm/apt")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
  for package in "$arm"/apt/archives/*.deb; do dpkg --extract "$package" "$arm/unpacked"; done
  [[ -e $arm/unpacked/lib ]] || ln -s usr/lib "$arm/unpacked/lib"
  mv "$arm/unpacked" "$arm/root"
fi
emulated=(qemu-aarch64 -cpu neoverse-n1 -L "$arm/root" "$arm/root/usr/bin/python3")

wheels="$arm/wheels-$(cat pyproject.toml scripts/pins.txt | cksum | cut -d' ' -f1)"
if [[ ! -e $wheels ]]; then
  version=$("${emulated[@]}" -c 'import platform; print(platform.python_version())')
  # These runs need neither Ray nor Hydra.
  "$python" -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' |
    grep -v '^ray\|^hydra\|^omegaconf' >"$arm/requirements.txt"
  "$python" -m pip install --quiet --disable-pip-version-check --constraint scripts/pins.txt --target "$wheels" \
    --only-binary :all: --python-version "$version" --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
    --requirement "$arm/requirements.txt"
fi

PYTHONPATH=$PWD "$python" scripts/bits.py "$@" >"$arm/host.txt"
env -u NUMBA_CPU_NAME -u NUMBA_CPU_FEATURES PYTHONPATH="$PWD:$wheels" NUMBA_CACHE_DIR="$arm/kernels" \
  "${emulated[@]}" scripts/bits.py "$@" | tee "$arm/arm.txt"
diff "$arm/host.txt" "$arm/arm.txt"
echo "Arm gives the same bits."

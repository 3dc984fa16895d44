#!/usr/bin/env bash
# Set up, then run mcdist with these arguments, or else the main job.
set -euo pipefail
root=$(dirname "$0")/..
"$root/scripts/setup.sh"
exec "$root/.venv/bin/mcdist" "${@:-experiment=blackjack_100m}"

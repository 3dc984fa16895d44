#!/bin/sh
# offline.sh COMMAND...: run a command with loopback only, and Ray's calls home turned off. Needs root.
set -eu
HOME=$(mktemp -d)
trap 'rm -rf "$HOME"' EXIT
printf 'provider:\n  type: local\n' >"$HOME/ray_bootstrap_config.yaml"
export HOME RAY_TMPDIR="$HOME" RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 AWS_EC2_METADATA_DISABLED=true
unshare --net sh -c 'ip link set lo up && exec "$@"' sh "$@"

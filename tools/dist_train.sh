#!/usr/bin/env bash
set -euo pipefail

if [ $# -lt 2 ]; then
  echo "usage: [NNODES= NODE_RANK= MASTER_ADDR= PORT=] $0 CONFIG GPUS [options of train.py]" >&2
  exit 2
fi
exec bash "$(dirname "$0")/launch.sh" "$2" train.py "$1" "${@:3}"

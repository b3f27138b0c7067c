#!/usr/bin/env bash
set -euo pipefail

if [ $# -lt 3 ]; then
  echo "usage: [NNODES= NODE_RANK= MASTER_ADDR= PORT=] $0 CONFIG CHECKPOINT GPUS [options of test.py]" >&2
  exit 2
fi
exec bash "$(dirname "$0")/launch.sh" "$3" test.py "$1" "$2" "${@:4}"

#!/usr/bin/env bash
# launch.sh PROCESSES SCRIPT [ARGUMENTS]: runs a script of this folder under torch.distributed.
# For several nodes, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail

exec "${PYTHON:-python}" -m torch.distributed.run \
  --nnodes="${NNODES:-1}" --node_rank="${NODE_RANK:-0}" --nproc_per_node="$1" \
  --master_addr="${MASTER_ADDR:-127.0.0.1}" --master_port="${PORT:-29500}" \
  "$(dirname "$0")/$2" "${@:3}" --launcher pytorch

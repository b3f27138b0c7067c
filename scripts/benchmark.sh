#!/usr/bin/env bash
# Measures the tables of docs/performance.md, or only those that are named, into build/benchmarks/.
# It takes about an hour, and needs every core to be idle.
set -euo pipefail
cd "$(dirname "$0")/.."

baseline=b5a653b # the release that the whole job is compared with
out=$PWD/build/benchmarks
work=$out/work
export PYTHONPATH=$PWD/plugin
unset PYTHONDONTWRITEBYTECODE # or every command, and its floor, would compile torch anew

python_of() { echo "$(bash scripts/setup_env.sh "$1")/bin/python"; }
benchmark() { "$(python_of "$1")" tools/benchmark.py --device cpu "${@:2}"; }

# The peers and the extra that no test needs on the lite stack.
with_more_packages() {
  if [ ! -d "$work/packages" ]; then
    local install=("$(python_of lite)" -m pip install --quiet --target "$work/packages")
    "${install[@]}" pydantic-settings >&2
    "${install[@]}" --no-deps fpsample kiss-icp >&2 # which would bring another numpy
  fi
  PYTHONPATH=$PYTHONPATH:$work/packages benchmark lite "$@"
}

job() {
  mkdir -p "$work/$baseline"
  git archive $baseline | tar --extract --directory "$work/$baseline"
  PYTHONPATH="" MMVOXEL_CUDA=0 "$(python_of torch)" "$work/$baseline/scripts/build_native.py" >&2
  benchmark torch --job "$work/$baseline"
}

voxels() {
  benchmark mmcv1 --ops hard mean dynamic encoder step nms --quick --seconds 1.5 --chart "$out/benchmark.png"
  benchmark mmcv1 --ops hard mean dynamic --workloads maptr
}

ops() {
  with_more_packages --ops scatter bev_pool splat branch sample ball three_nn knn knn_all --quick
  benchmark lite --minkunet --quick
}

functions() {
  benchmark lite --functions --seconds 0.2
  benchmark lite --csv
}

commands() { with_more_packages --commands; }

stand_ins() {
  with_more_packages --stand-ins --seconds 0.15
  # Those for which mmcv has a CPU op of its own.
  benchmark mmcv2 --seconds 0.15 --stand-ins nms soft_nms box_iou points_in_boxes_cpu \
    hard dynamic\ vox deformable\ conv RoI
}

# exported CONFIG [--split], with untrained weights
exported() {
  local config=configs/mmengine/maptrv2_$1.py python
  python=$(python_of lite)
  "$python" -c 'import sys, torch; from mmvoxel.train.config import load_index_task
model = load_index_task(sys.argv[1], []).completed({}).build_model()
torch.save(model.state_dict(), sys.argv[2])' "$config" "$work/weights.pth"
  rm -rf "$work/onnx"
  "$python" -m mmvoxel export "$config" "$work/weights.pth" --out "$work/onnx/model.onnx" "${@:2}" >&2
  echo "$*"
  benchmark lite --seconds 2 --onnx "$config" "$work/weights.pth" "$work/onnx/model.onnx"
}

exports() {
  exported lidar_demo_maptr_head
  exported lidar_demo_maptr_head --split
  exported lidar_nuscenes_maptr_head --split
}

mkdir -p "$work"
[ $# -gt 0 ] || set -- job voxels ops functions commands stand_ins exports
for table in "$@"; do
  "$table" | tee "$out/$table.md"
done

#!/usr/bin/env bash
# Builds the source package, and from it the manylinux wheel, into a folder (default: dist).
# The compilers come from conda-forge, and are kept in $MMVOXEL_CACHE.
set -euo pipefail
cd "$(dirname "$0")/.."

dist=${1:-dist}
toolchain=${MMVOXEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mmvoxel}/wheel-toolchain
# CUDA 12 runs on drivers from 525, and is the last to build for Pascal.
packages=(cuda-nvcc=12.9 gxx_linux-64=12 sysroot_linux-64=2.17)
largest_wheel=40000000

if [ "$(uname -sm)" != "Linux x86_64" ] || ! hash micromamba 2>/dev/null; then
  echo "the wheel is built on x86-64 Linux, with micromamba on PATH" >&2
  exit 1
fi
if [ "${packages[*]}" != "$(cat "$toolchain/installed" 2>/dev/null)" ]; then
  rm -rf "$toolchain"
  micromamba create --quiet --yes --prefix "$toolchain" --override-channels -c conda-forge "${packages[@]}"
  # conda's g++ would have every library look for others in this folder.
  sed -i -E 's/-rpath [^ }]+//g' "$toolchain"/lib/gcc/*/*/specs
  echo "${packages[*]}" >"$toolchain/installed"
fi
PATH=$(bash scripts/setup_env.sh wheel)/bin:$PATH

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export CXX=$toolchain/bin/x86_64-conda-linux-gnu-g++ CUDA_HOME=$toolchain MMVOXEL_CUDA=1
export TORCH_CUDA_ARCH_LIST=${TORCH_CUDA_ARCH_LIST:-6.0 7.0 7.5 8.0 8.6 8.9 9.0 10.0 12.0}
env -u PYTHONPATH python -m build --outdir "$scratch" .
auditwheel repair --plat manylinux_2_17_x86_64 --only-plat --wheel-dir "$scratch/checked" "$scratch"/*.whl
if [ "$(stat -c %s "$scratch"/checked/*.whl)" -gt $largest_wheel ]; then
  echo "the wheel is over $largest_wheel bytes; list fewer GPUs in TORCH_CUDA_ARCH_LIST" >&2
  exit 1
fi
mkdir -p "$dist"
rm -f "$dist"/mmvoxel-*
mv "$scratch"/*.tar.gz "$scratch"/checked/*.whl "$dist"
ls -l "$dist"/mmvoxel-*

#!/usr/bin/env bash
# Creates or updates the virtual environment of one stack, and prints its folder.
# Environments and compiled mmcv wheels are kept in $MMVOXEL_CACHE, outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

stack=${1:-torch}
cache=${MMVOXEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mmvoxel}
env=$cache/envs/$stack
lists=(requirements/test.txt "requirements/$stack.txt")
case $stack in
  torch) versions="3.11 3.12 3.13" mmcv="" lists+=(requirements/lint.txt) ;;
  mmcv1) versions="3.11 3.10" mmcv=mmcv-full==1.7.0 standard=c++14 ;;
  mmcv2) versions="3.11 3.10" mmcv=mmcv==2.1.0 standard=c++17 ;;
  lite) versions="3.11" mmcv="" ;;
  maptr) versions="3.8" mmcv=mmcv==1.4.0 ;;
  *) echo "STACK is '$stack', but it must be torch, lite, mmcv1, mmcv2 or maptr" >&2; exit 2 ;;
esac

find_python() {
  for version in $versions; do
    for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$version".*/bin/python; do
      if "$python" -c "" 2>/dev/null; then echo "$python"; return; fi
    done
  done
  echo "the $stack stack needs Python ${versions// / or }; install it, or set PYTHON" >&2
  return 1
}

# Each of mmcv's seventy sources spends most of its time on one header of torch's. The flags are
# those of mmcv's build: with any others, the compiler passes over the precompiled header.
precompile_torch() {
  local header=$1
  echo "#include <torch/types.h>" >"$header"
  python -c '
import sysconfig, torch.utils.cpp_extension
print(sysconfig.get_config_var("CFLAGS"), "-g0")
print(f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}")
print(*(f"\"-I{folder}\"" for folder in torch.utils.cpp_extension.include_paths()))
' | xargs c++ -x c++-header "$header" -o "$header.gch" -std="$standard" -fPIC -pthread
}

build_mmcv() (
  flags=-g0
  if [ -n "${standard:-}" ]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    precompile_torch "$scratch/torch_types.h"
    flags+=" -pthread -include $scratch/torch_types.h"
  fi
  CFLAGS=$flags pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$1" "$mmcv"
)

install() {
  local python wheels=$cache/wheels/$stack
  if ! "$env/bin/python" -m pip --version >/dev/null 2>&1; then
    python=${PYTHON:-$(find_python)}
    "$python" -m venv --clear "$env"
  fi
  export PATH=$env/bin:$PATH
  echo "Installing the $stack stack in $env"
  pip install --quiet "${lists[@]/#/--requirement=}"
  if [ -n "$mmcv" ]; then
    if ! compgen -G "$wheels/*-${mmcv#*==}-*.whl" >/dev/null; then
      echo "Building $mmcv, once; this can take 10 minutes"
      build_mmcv "$wheels"
    fi
    pip install --quiet --no-deps --no-index --find-links "$wheels" "$mmcv"
  fi
  if [ -f "requirements/$stack-no-deps.txt" ]; then
    pip install --quiet --no-deps --requirement "requirements/$stack-no-deps.txt"
  fi
}

wanted=$(cat scripts/setup_env.sh "${lists[@]}" requirements/"$stack"*.txt | cksum)
if [ "$wanted" != "$(cat "$env/installed" 2>/dev/null)" ]; then
  install >&2
  echo "$wanted" >"$env/installed"
fi
echo "$env"

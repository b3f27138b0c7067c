#!/usr/bin/env bash
# Creates or updates the virtual environment of one stack, and prints its folder.
# Environments and compiled mmcv wheels are kept in $MMVOXEL_CACHE, outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

stack=${1:-torch}
cache=$(realpath -ms "${MMVOXEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mmvoxel}")
env=$cache/envs/$stack
lists=(requirements/test.txt "requirements/$stack.txt")
case $stack in
  torch) versions="3.11 3.12 3.13" mmcv="" lists+=(requirements/lint.txt requirements/docs.txt) ;;
  mmcv1) versions="3.11 3.10" mmcv=mmcv-full==1.7.0 standard=c++14 ;;
  mmcv2) versions="3.11 3.10" mmcv=mmcv==2.1.0 standard=c++17 ;;
  lite) versions="3.11" mmcv="" ;;
  maptr) versions="3.8" mmcv=mmcv==1.4.0 ;;
  wheel) versions="3.11 3.12 3.13" mmcv="" lists=(requirements/wheel.txt) ;; # tools, and no stack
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

# mmcv's sixty thin wrappers each spend their time on torch's headers, so they are compiled as one.
# Its kernels keep their own files and flags, since the benchmark times them.
build_mmcv() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  pip download --quiet --no-deps --no-build-isolation "$mmcv"
  tar --extract --strip-components=1 --file ./*.tar.gz
  if [ -n "${standard:-}" ]; then
    precompile_torch
    (cd mmcv/ops/csrc/pytorch && cat -- *.cpp >all && rm -- *.cpp && mv all wrappers.cpp)
  fi
  CFLAGS="-g0 ${standard:+-pthread -include $scratch/torch_types.h}" MAX_JOBS=$(nproc) \
    pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$1" .
)

# The flags are those of mmcv's build: with any others, the compiler passes over this header.
precompile_torch() {
  echo "#include <torch/types.h>" >torch_types.h
  python -c '
import sysconfig, torch.utils.cpp_extension
print(sysconfig.get_config_var("CFLAGS"), "-g0")
print(f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}")
print(*(f"\"-I{folder}\"" for folder in torch.utils.cpp_extension.include_paths()))
' | xargs c++ -x c++-header torch_types.h -std="$standard" -fPIC -pthread
}

install() {
  local python wheels=$cache/wheels/$stack
  if ! "$env/bin/python" -m pip --version >/dev/null 2>&1; then
    python=${PYTHON:-$(find_python)}
    "$python" -m venv --clear "$env"
  fi
  export PATH=$env/bin:$PATH
  echo "Installing the $stack stack in $env"
  local pip=(pip install --quiet --no-compile) # few of the modules are ever imported
  "${pip[@]}" "${lists[@]/#/--requirement=}"
  if [ -n "$mmcv" ]; then
    if ! compgen -G "$wheels/*-${mmcv#*==}-*.whl" >/dev/null; then
      echo "Building $mmcv, once; this takes a few minutes"
      build_mmcv "$wheels"
    fi
    "${pip[@]}" --no-deps --no-index --find-links "$wheels" "$mmcv"
  fi
  if [ -f "requirements/$stack-no-deps.txt" ]; then
    "${pip[@]}" --no-deps --requirement "requirements/$stack-no-deps.txt"
  fi
}

wanted=$(cat scripts/setup_env.sh "${lists[@]}" requirements/"$stack"*.txt | cksum)
if [ "$wanted" != "$(cat "$env/installed" 2>/dev/null)" ]; then
  install >&2
  echo "$wanted" >"$env/installed"
fi
echo "$env"

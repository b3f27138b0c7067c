#!/usr/bin/env bash
# Creates or updates the virtual environment of one stack, and prints its folder.
# Environments and compiled mmcv wheels are kept in $MMVOXEL_CACHE, outside the checkout.
set -euo pipefail
cd "$(dirname "$0")/.."

stack=${1:-torch}
cache=$(realpath -ms "${MMVOXEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mmvoxel}")
env=$cache/envs/$stack
lists=(requirements/test.txt "requirements/$stack.txt")
mmcv="" base=""
case $stack in
  torch) versions="3.11 3.12 3.13" lists+=(requirements/lint.txt requirements/docs.txt) ;;
  mmcv1) versions="3.11 3.10" mmcv=mmcv-full==1.7.0 base=mmcv-base ;;
  mmcv2) versions="3.11 3.10" mmcv=mmcv==2.1.0 base=mmcv-base ;;
  lite) versions="3.11" ;;
  mmcv140 | mmcv172) versions="3.11" base=lite ;;
  maptr) versions="3.8" mmcv=mmcv==1.4.0 ;;
  # These two are not stacks: what mmcv1 and mmcv2 share, and the tools that build the wheel.
  mmcv-base) versions="3.11 3.10" ;;
  wheel) versions="3.11 3.12 3.13" lists=(requirements/wheel.txt) ;;
  *) echo "STACK is '$stack', but it must be torch, lite, mmcv1, mmcv2, mmcv140, mmcv172 or maptr" >&2; exit 2 ;;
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

unpack_mmcv() {
  rm -rf new
  mkdir new
  pip download --quiet --no-deps --no-build-isolation --dest new "$mmcv"
  tar --extract --touch --strip-components=1 --directory new --file new/*.tar.gz
}

# mmcv's sixty thin wrappers each spend their time on torch's headers, so they are compiled as one.
# Its kernels keep their own files and flags, since the benchmark times them. They are the same in
# both releases, so the second build takes over the objects of the first.
reuse_last_build() {
  [ -f torch_types.h.gch ] || precompile_torch
  (cd new/mmcv/ops/csrc/pytorch && cat -- *.cpp >all && rm -- *.cpp && mv all wrappers.cpp)
  sed --in-place s/c++17/c++14/ new/setup.py # as in mmcv 1, or the header and objects would not fit
  if compgen -G "source/build/temp*" >/dev/null; then
    find new/mmcv/ops/csrc -type f -printf 'mmcv/ops/csrc/%P\n' | while read -r file; do
      if cmp --silent "source/$file" "new/$file"; then touch --reference "source/$file" "new/$file"; fi
    done
    mkdir new/build
    mv source/build/temp* new/build
  fi
}

build_mmcv() (
  mkdir -p "$cache/builds/${base:-$stack}"
  cd "$cache/builds/${base:-$stack}"
  exec 8>lock
  flock 8
  unpack_mmcv
  if [ -n "$base" ]; then
    reuse_last_build
    export CFLAGS="-g0 -pthread -include $PWD/torch_types.h"
  fi
  rm -rf source
  mv new source
  # The compiler's command names the environment, and ninja rebuilds all if that command changes.
  MAX_JOBS=$(nproc) "$cache/envs/${base:-$stack}/bin/pip" wheel --quiet --no-deps --no-build-isolation --wheel-dir "$1" ./source
)

# The flags are those of mmcv's build: with any others, the compiler passes over this header.
precompile_torch() {
  echo "#include <torch/types.h>" >torch_types.h
  python -c '
import sysconfig, torch.utils.cpp_extension
print(sysconfig.get_config_var("CFLAGS"), "-g0")
print(f"-D_GLIBCXX_USE_CXX11_ABI={torch.compiled_with_cxx11_abi():d}")
print(*(f"\"-I{folder}\"" for folder in torch.utils.cpp_extension.include_paths()))
' | xargs c++ -x c++-header torch_types.h -std=c++14 -fPIC -pthread
}

install() {
  local python shared wheels=$cache/wheels/$stack${base:+-on-$base}
  # A package of its own would hide the base's, so a stack that has a base starts empty.
  if [ -n "$base" ] || ! "$env/bin/python" -m pip --version >/dev/null 2>&1; then
    python=${PYTHON:-$(find_python)}
    "$python" -m venv --clear "$env"
  fi
  if [ -n "$base" ]; then
    shared=$(bash scripts/setup_env.sh "$base")
    echo "$shared"/lib/*/site-packages >"$(echo "$env"/lib/*/site-packages)/base.pth"
    "$env/bin/pip" uninstall --quiet --yes setuptools
    ln -s "$shared/bin/ninja" "$env/bin/ninja"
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
    PIP_CONSTRAINT=requirements/building-mmcv1.txt \
      "${pip[@]}" --no-deps --requirement "requirements/$stack-no-deps.txt"
  fi
  # One environment cannot import two versions of it, so tests/runtimes.py finds this one aside.
  if [ -f "requirements/$stack-old-onnxruntime.txt" ]; then
    "${pip[@]}" --no-deps --upgrade --target "$env/old-onnxruntime" --requirement "requirements/$stack-old-onnxruntime.txt"
  fi
}

mkdir -p "$cache/envs"
exec 9>"$env.lock"
flock 9
wanted=$(cat scripts/setup_env.sh "${lists[@]}" requirements/{"$stack","${base:-$stack}"}*.txt | cksum)
if [ "$wanted" != "$(cat "$env/installed" 2>/dev/null)" ]; then
  install >&2
  echo "$wanted" >"$env/installed"
fi
echo "$env"

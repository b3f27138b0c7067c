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
  mmcv1) versions="3.11 3.10" mmcv=mmcv-full==1.7.0 ;;
  mmcv2) versions="3.11 3.10" mmcv=mmcv==2.1.0 ;;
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
      CFLAGS=-g0 pip wheel --quiet --no-deps --no-build-isolation --wheel-dir "$wheels" "$mmcv"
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

#!/usr/bin/env bash
# Unpacks Debian 11's CUDA 11.2 and g++ 10 into $MMVOXEL_CACHE, and prints a folder to use as
# CUDA_HOME. It needs a Debian machine, and changes nothing else on it.
set -euo pipefail
home=${MMVOXEL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mmvoxel}/cuda-11

download() {
  local mirror apt
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sort -u | head -n 1)
  mkdir -p lists/partial
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror bullseye main non-free" >sources.list
  apt=(apt-get -qq -o "Dir::Etc::sourcelist=$PWD/sources.list" -o Dir::Etc::sourceparts=-
    -o "Dir::State::lists=$PWD/lists" -o "Dir::Cache=$PWD" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" download nvidia-cuda-toolkit nvidia-cuda-dev libcub-dev libthrust-dev \
    g++-10 gcc-10 cpp-10 libgcc-10-dev libstdc++-10-dev
}

install() {
  local toolkit=$home/usr/lib/nvidia-cuda-toolkit libraries=$home/usr/lib/x86_64-linux-gnu
  rm -rf "$home"
  mkdir -p "$home/bin" "$home/download"
  cd "$home/download"
  download
  for package in ./*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x -C "$home" --exclude='libcu[bfrs]*.a' --exclude='libnpp*'
  done
  cd "$home"
  rm -r download
  # As in the distribution, nvcc finds a g++ of its own first.
  rm "$toolkit/bin/nvcc.profile"
  cat >"$toolkit/bin/nvcc.profile" <<PROFILE
NVVMIR_LIBRARY_DIR = $toolkit/libdevice
PATH += $toolkit/bin:$home/usr/bin:
INCLUDES += "-I$home/usr/include"
LIBRARIES =+ "-L$libraries"
PROFILE
  printf '#!/bin/sh\nexec %q "$@"\n' "$toolkit/bin/nvcc" >bin/nvcc
  chmod +x bin/nvcc
}

[ -x "$home/bin/nvcc" ] || install >&2
echo "$home"

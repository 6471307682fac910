# shellcheck shell=bash
# For cmake/dev: getting packages, and building the presets of CMakePresets.json.

build_packages=(g++ cmake ninja-build libcli11-dev nlohmann-json3-dev libhwloc-dev libucx-dev libfabric-dev)
# shellcheck disable=SC2034  # used by the scripts that source this one
test_packages=("${build_packages[@]}" catch2 libbenchmark-dev ccache iproute2 nftables libssl3 libboost-context-dev
  libeigen3-dev)
PATH=$PATH:/usr/sbin:/sbin

# A compiler takes up to 2 GiB here.
jobs=$(awk -v cores="$(nproc)" '/^MemTotal/ { n = int($2 / 1900000); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo)

refuse() {
  echo "cmake/dev: $*" >&2
  exit 1
}

need() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed for you. These packages, or their like, are needed: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || as_root=(sudo)
  if ((EUID == 0)) || command -v sudo >/dev/null; then
    echo "Installing with apt: ${missing[*]}" >&2
    # A source that cannot be reached is no reason to stop if the others have the packages.
    "${as_root[@]}" apt-get update -qq >&2 || true
    if "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
      "${missing[@]}" >/dev/null; then
      return
    fi
  fi
  printf 'Some packages are missing. As root, run:\n  apt-get install %s\n' "${missing[*]}" >&2
  exit 1
}

# need_from_conda FOLDER PACKAGE...
need_from_conda() {
  [[ ! -e $1/.complete ]] || return 0
  local installer
  installer=$(command -v micromamba || command -v mamba || command -v conda) ||
    refuse "this check needs micromamba, mamba or conda"
  echo "Installing from conda-forge, into $1: ${*:2}" >&2
  "$installer" create -q -y -p "$1" --override-channels -c conda-forge "${@:2}" >/dev/null
  touch "$1/.complete"
}

tools=${XDG_CACHE_HOME:-$HOME/.cache}/rondo/tools

# need_tools NAME... Each gets an environment of that name in $tools.
need_tools() {
  local name packages platform=linux-${HOSTTYPE#x86_}
  for name; do
    case $name in
      torch) packages=(python=3.12 'pytorch-cpu>=2.5' pip) ;;
      torch-oldest) packages=(python=3.10 'pytorch-cpu=2.9' numpy pip) ;;
      torch-newest) packages=(python=3.12 pip) ;;
      keras) packages=(python=3.12 tensorflow-cpu 'keras>=3') ;;
      horovod) packages=(horovod=0.28.1 'pytorch=2.1=cpu*' 'tensorflow=2.15=cpu*' mpi4py) ;;
      openmpi5) packages=(openmpi=5) ;;
      cuda-*) packages=("cuda-version=${name#cuda-}" cuda-nvcc-impl) ;;
      newer-fabrics) packages=(ucx 'libfabric>=2') ;;
      wheel) packages=(python=3.12 pip "gxx_impl_$platform=14" "sysroot_$platform=2.28" patchelf cli11 nlohmann_json) ;;
      intel) packages=(impi_rt) ;;
      *) packages=("$name") ;;
    esac
    need_from_conda "$tools/$name" "${packages[@]}"
  done
}

# Checkouts share what they have compiled. In depend mode, ccache does not preprocess a file a second time. The
# sloppiness lets it cache the tests, which use a precompiled header.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1 CCACHE_SLOPPINESS=pch_defines,time_macros

# locked PRESET COMMAND... Checks run side by side, and the presets default and default-* share one tree.
locked() { mkdir -p build && flock "build/${1%%-*}.lock" "${@:2}"; }

# configure PRESET [CMAKE OPTIONS]
configure() {
  local ccache
  ccache=$(command -v ccache || true)
  locked "$1" cmake --preset "$1" --log-level=WARNING --no-warn-unused-cli -DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER="$ccache" \
    "${@:2}" >/dev/null
}

# build PRESET [TARGET...]
build() {
  configure "$1"
  locked "$1" cmake --build --preset "$1" --parallel "$jobs" ${2:+--target "${@:2}"}
}

# on_one_core COMMAND...
on_one_core() (
  taskset --cpu-list --pid "$(grep -oP 'Cpus_allowed_list:\s+\K\d+' /proc/self/status)" $BASHPID >/dev/null
  "$@"
)

can_make_hosts() { unshare --net true 2>/dev/null || unshare --map-root-user --net true 2>/dev/null; }

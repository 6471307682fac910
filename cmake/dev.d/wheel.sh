# shellcheck shell=bash disable=SC2154  # $tools and $jobs come from setup.sh
# For cmake/dev: the binary wheel, for glibc 2.28 and the stable ABI of Python 3.12.

wheel_packages=(cmake ninja-build ccache binutils libhwloc-dev libucx-dev libfabric-dev)

# pip builds in a new folder each time. With these settings, and with no isolated environment, ccache still has hits.
export_pip_settings() {
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=/ SKBUILD_BUILD_DIR=build
  export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$jobs}
  export PIP_QUIET=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
}

# need_from_pip PYTHON FOLDER PACKAGE... installs them there, for PYTHONPATH, and again when the list has changed.
need_from_pip() {
  [[ ! -e $2/.complete || $(<"$2/.complete") != "${*:3}" ]] || return 0
  echo "Installing with pip, into $2: ${*:3}" >&2
  rm -rf "$2"
  PYTHONPATH='' "$1" -m pip install --no-compile --target "$2" "${@:3}"
  echo "${*:3}" >"$2/.complete"
}

# need_build_backend PYTHON FOLDER [PACKAGE...] installs what pyproject.toml asks for, and those packages.
need_build_backend() {
  local backend
  mapfile -t backend < <(grep '^requires = ' examples/python/pyproject.toml | grep -oP '"\K[a-z][^"]+')
  need_from_pip "$1" "$2" "${backend[@]}" "${@:3}"
}

# The wheel's compiler must not see this system's C library, so it gets these headers in a folder of their own.
copy_network_headers() {
  mkdir -p "$1"
  cp -r /usr/include/{ucm,ucp,ucs,uct,rdma,hwloc,hwloc.h} "$1"
  [[ -e $1/hwloc/autogen/config.h ]] || cp -r "/usr/include/$HOSTTYPE-linux-gnu/hwloc" "$1"
}

# Leaves an sdist in build/wheel, and the wheel that is built from it.
build_wheel() (
  need "${wheel_packages[@]}"
  need_tools wheel
  export_pip_settings
  local here=$PWD/build/wheel prefix=$tools/wheel
  need_build_backend "$prefix/bin/python" "$prefix/helpers" build auditwheel abi3audit
  copy_network_headers "$prefix/include"
  export PYTHONPATH=$prefix/helpers PATH=$prefix/bin:$PATH
  rm -rf "$here"
  python -m build --quiet --sdist --no-isolation --outdir "$here" examples/python

  # Without builtin.specs, conda-forge's compiler would have each file search its own folder for libraries.
  CXX=$HOSTTYPE-conda-linux-gnu-g++ CXXFLAGS='' LDFLAGS='-static-libstdc++ -specs=builtin.specs' CMAKE_PREFIX_PATH=$prefix \
    python -m pip wheel --no-deps --no-cache-dir --no-build-isolation -C cmake.define.RONDO_BUILD_TOOLS=ON \
    --wheel-dir "$here/unaudited" "$here"/*.tar.gz

  python -m auditwheel repair --plat "manylinux_2_28_$HOSTTYPE" --only-plat --wheel-dir "$here" "$here"/unaudited/*.whl
  rm -r "$here/unaudited"
  python -m abi3audit --strict --summary "$here"/*.whl
  ls "$here"/*
)

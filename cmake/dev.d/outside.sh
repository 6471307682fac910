# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: the checks against other people's libraries, launchers and frameworks.

launcher_packages=(slurmd slurmctld slurm-client munge libpmix2 openmpi-bin libopenmpi-dev mpich libmpich-dev pkgconf
  dnsmasq-base python3-pytest python3-yaml)
launcher_tools=(torch horovod openmpi5 intel apptainer)
framework_packages=(git openmpi-bin libopenmpi-dev pkgconf python3-mpi4py python3-numpy mpich libmpich-dev
  gfortran lammps elk-lapw)
verbs_packages=(qemu-system-x86 kmod cpio ibverbs-providers openmpi-bin libopenmpi-dev pkgconf)

# Without network namespaces this fails, whereas the suite only leaves out its tests across hosts.
test_fabrics() {
  need "${test_packages[@]}"
  build default-strict number-tests job-tests call-tests
  ctest --preset "$1"
}

check_fabrics() { test_fabrics fabrics; }

check_newer_fabrics() {
  need "${test_packages[@]}"
  need_tools newer-fabrics
  configure default-strict -DRONDO_NEWER_LIBRARIES="$tools/newer-fabrics/lib"
  test_fabrics newer-fabrics
}

prepare_verbs() {
  need "${test_packages[@]}" "${verbs_packages[@]}"
  build default-strict number-tests job-tests call-tests verbs-tests verbs-beside-mpi
}

# on_soft_roce SECONDS sample|all [LIBRARIES]
on_soft_roce() { tests/verbs/guest.sh build/guest "$1" tests/verbs/suite.sh "$PWD/build/default/bin" "${@:2}"; }

check_verbs() { on_soft_roce 1800 sample; }

check_all_verbs() {
  prepare_verbs
  need_tools newer-fabrics
  on_soft_roce 7200 all
  on_soft_roce 7200 all "$tools/newer-fabrics/lib"
}

prepare_launchers() {
  ((EUID == 0)) || refuse "this check runs Slurm's daemons, so it needs root"
  need "${test_packages[@]}" "${launcher_packages[@]}"
  need_tools "${launcher_tools[@]}"
  build default-strict rondo-run rondo-doctor rondo-bench checked
}

# The real launchers, on hosts that the tests make. Whatever they leave running ends with their PID namespace.
check_launchers() {
  TEST_PROGRAMS=$PWD/build/default/bin TEST_LAUNCHERS=$tools unshare --net --pid --fork --kill-child --mount-proc \
    bash -c '"$@"; exit' reaper /usr/bin/python3 -B -m pytest -q -p no:cacheprovider tests/integration/launchers
}

# Builds the interposers, and installs the audited wheel in build/frameworks/site, for Python 3.12 and later.
prepare_frameworks() {
  need "${test_packages[@]}" "${framework_packages[@]}"
  need_tools torch torch-oldest keras horovod intel
  need_newest_torch
  configure default-strict -DRONDO_TEST_MPICH="$tools/horovod"
  build default-strict rondo-run rondo-status rondo-c elastic-training interposers emulated-module
  install_wheel
  install_from_git
  build_for_torch
}

install_wheel() (
  build_wheel
  export_pip_settings
  local here=$PWD/build/frameworks python=$tools/torch/bin/python
  need_from_pip "$python" "$here/helpers" pytest
  rm -rf "$here/site"
  "$python" -m pip install --no-deps --target "$here/site" build/wheel/*.whl
)

# Installs the last commit in build/frameworks/site-3.10, for that Python, as on a machine that lacks CLI11 and the
# headers of UCX, libfabric and hwloc. It is not optimised, to save time.
install_from_git() (
  export_pip_settings
  local here=$PWD/build/frameworks python=$tools/torch-oldest/bin/python
  need_build_backend "$python" "$here/helpers-3.10"
  rm -rf "$here/site-3.10"
  PYTHONPATH=$here/helpers-3.10 "$python" -m pip install --no-deps --no-cache-dir --no-build-isolation \
    --target "$here/site-3.10" --config-settings=cmake.define.{CMAKE_CXX_FLAGS_RELEASE=-O0,CMAKE_DISABLE_FIND_PACKAGE_CLI11=ON} \
    --config-settings=cmake.define.RONDO_{UCX,OFI,HWLOC}_INCLUDE_DIR=OFF "git+file://$PWD#subdirectory=examples/python"
)

# in_own_network COMMAND..., where nothing leads out. Open MPI wants an interface besides loopback.
# Whatever it leaves running ends with its PID namespace.
in_own_network() {
  local as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  unshare "${as_root[@]}" --net --pid --fork --kill-child --mount-proc bash -c \
    'ip link set lo up; ip link add near up type veth peer far; ip link set far up; ip address add 10.77.0.1/24 dev near
    "$@"; exit' reaper "$@"
}

# The real PyTorch, JAX, Keras, Horovod, mpi4py, IMB, LAMMPS and Elk.
check_frameworks() { framework_tests --durations=8 tests/integration/frameworks; }

# The elastic examples through 100 kills and joins each.
prepare_churn() { prepare_frameworks; }
check_churn() { TEST_EVENTS=100 framework_tests --capture=no tests/integration/frameworks/test_churn.py; }

# framework_tests PYTEST ARGUMENT...
framework_tests() (
  local here=$PWD/build/frameworks python=$tools/torch/bin/python
  TEST_BUILD=$PWD/build/default TEST_TOOLS=$tools PYTHONPATH=$here/site:$here/helpers \
    in_own_network "$python" -B -m pytest -q -p no:cacheprovider "$@"
)


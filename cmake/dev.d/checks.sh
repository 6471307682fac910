# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: the slow checks. Each is a function check_NAME that installs what it needs.

checks=(format scripts headers package model address launchers frameworks fabrics schedules emulated gpu_code cuda hip fast_math arm thread tidy)
checks_on_request=(newer_fabrics chaos fuzz)
strict=(-DRONDO_BUILD_TESTS=ON -DCMAKE_COMPILE_WARNING_AS_ERROR=ON)
launcher_packages=(slurmd slurmctld slurm-client munge libpmix2 openmpi-bin libopenmpi-dev mpich libmpich-dev pkgconf
  dnsmasq-base python3-pytest python3-yaml)
framework_packages=(git openmpi-bin libopenmpi-dev pkgconf python3-mpi4py python3-numpy)
warnings=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)

sources() { find include examples bench tests -name "$1" | sort; }
cpp_files() { sources '*.[ch]pp' && sources '*.[ch]'; }
python_files() { sources '*.py' && sources '*.pyi'; }

python_tools() {
  need python3-venv
  [[ -x build/python/bin/mypy ]] && return
  echo "Installing ruff, mypy and what they read with pip, into build/python" >&2
  /usr/bin/python3 -m venv build/python
  build/python/bin/pip install --quiet 'ruff==0.14.*' 'mypy==1.18.*' 'numpy==2.3.*' 'matplotlib==3.10.*' 'nanobind==3.*'
}

format() {
  need clang-format-19
  python_tools
  cpp_files | xargs clang-format-19 -i
  python_files | xargs build/python/bin/ruff format --quiet
}

check_format() {
  need clang-format-19
  cpp_files | xargs clang-format-19 --dry-run -Werror
}

check_scripts() {
  need shellcheck
  python_tools
  shellcheck --external-sources cmake/dev cmake/dev.d/*.sh .ci/run tests/support/*.sh examples/clusters/*.{sh,sbatch}
  python_files | xargs build/python/bin/ruff check
  python_files | xargs build/python/bin/ruff format --check
  python_files | grep -v '^tests/' | xargs build/python/bin/mypy
}

# Each header compiles alone, and only the vendors' layer names a vendor, but for where hwloc and transports tell GPUs apart.
check_headers() {
  need "${build_packages[@]}" libmpich-dev pkgconf
  ! grep -rniE '\b(cuda|hip)|nvidia|amdgcn' include --exclude-dir=vendor --exclude={vendor,hwloc_reader,residence}.hpp ||
    refuse "a vendor is named"
  (cd include && find rondo -name '*.hpp' -not -path '*/vendor/*' -not -name mpi.hpp) |
    with_huge_pages xargs -P "$jobs" -I{} g++ -std=c++20 -fsyntax-only -Iinclude "${warnings[@]}" -include {} -x c++ /dev/null
  g++ -std=c++20 -fsyntax-only -Iinclude -isystem "$(pkg-config --variable includedir mpich)" "${warnings[@]}" \
    -include rondo/mpi.hpp -x c++ /dev/null
}

# A program of two translation units, against an installed tree that has been moved, and with rondo as a subproject.
check_package() {
  need "${test_packages[@]}"
  configure default "${strict[@]}"
  build default all
  local here=$PWD/build/package
  rm -rf "$here"
  cmake --install build/default --prefix "$here/installed" >/dev/null
  mv "$here/installed" "$here/moved"
  cmake -S tests/consumer -B "$here/found" -G Ninja -DCMAKE_PREFIX_PATH="$here/moved" >/dev/null
  cmake -S tests/consumer -B "$here/added" -G Ninja -DRONDO_SOURCE="$PWD" >/dev/null
  local way
  for way in found added; do
    cmake --build "$here/$way" --parallel "$jobs"
    "$here/moved/bin/rondo-run" -n 3 "$here/$way/consumer"
    "$here/$way/located"
  done
  "$here/moved/bin/rondo-run" -n 2 "$here/moved/bin/rondo-bench" broadcast -e 1K >/dev/null
}

# Each run has a network of its own, so two go at once. Without namespaces this fails, where the suite only leaves
# out its tests across hosts.
test_fabrics() {
  need "${test_packages[@]}"
  local newer=$PWD/build/newer-fabrics
  need_from_conda "$newer" ucx 'libfabric>=2'
  configure default "${strict[@]}" -DRONDO_NEWER_LIBRARIES="$newer/lib"
  build default number-tests job-tests call-tests
  TEST_MOST_RANKS=4 run_tests default --label-regex "^$1$" --parallel 2
}
check_fabrics() { test_fabrics fabrics; }
check_newer_fabrics() { test_fabrics newer_fabrics; }

# The real launchers, on hosts that the tests make. Whatever they leave running ends with their PID namespace.
check_launchers() {
  ((EUID == 0)) || refuse "this check runs Slurm's daemons, so it needs root"
  need "${test_packages[@]}" "${launcher_packages[@]}"
  need_tools torch horovod openmpi5 intel apptainer
  configure default "${strict[@]}"
  build default rondo-run rondo-doctor rondo-bench checked
  TEST_PROGRAMS=$PWD/build/default/bin TEST_LAUNCHERS=$tools unshare --net --pid --fork --kill-child --mount-proc \
    bash -c '"$@"; exit' reaper /usr/bin/python3 -B -m pytest -q -p no:cacheprovider tests/launchers
}

# Builds the wheel from an sdist, and installs it in build/frameworks/site, for Python 3.12. The cache lets pip's other
# builds, each in a folder of its own, compile rondo no second time.
build_frameworks() {
  need "${test_packages[@]}" "${framework_packages[@]}"
  need_tools torch keras horovod intel
  configure default "${strict[@]}" -DRONDO_TEST_MPICH="$tools/horovod"
  build default rondo-run interposers
  local here=$PWD/build/frameworks python=$tools/torch/bin/python
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CCACHE_BASEDIR=/ CCACHE_NOHASHDIR=1 SKBUILD_BUILD_DIR=build
  export PYTHONPATH=$here/helpers PIP_QUIET=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
  [[ -d $here/helpers ]] || "$python" -m pip install --target "$here/helpers" build pytest
  rm -rf "$here"/{dist,site}
  "$python" -m build --quiet --sdist --outdir "$here/dist" examples/python
  with_huge_pages "$python" -m pip wheel --no-deps --no-cache-dir --wheel-dir "$here/dist" "$here"/dist/*.tar.gz
  "$python" -m pip install --no-deps --target "$here/site" "$here"/dist/*.whl
}

# in_own_network COMMAND..., where nothing leads out. Open MPI wants an interface besides loopback.
# Whatever it leaves running ends with its PID namespace.
in_own_network() {
  local as_root=()
  ((EUID == 0)) || as_root=(--map-root-user)
  unshare "${as_root[@]}" --net --pid --fork --kill-child --mount-proc bash -c \
    'ip link set lo up; ip link add near up type veth peer far; ip link set far up; ip address add 10.77.0.1/24 dev near
    "$@"; exit' reaper "$@"
}

# The real PyTorch, Keras, Horovod, mpi4py and IMB.
check_frameworks() (
  build_frameworks
  local here=$PWD/build/frameworks python=$tools/torch/bin/python
  rm -rf "$here/from-git"
  with_huge_pages "$python" -m pip install --no-deps --no-cache-dir --target "$here/from-git" "git+file://$PWD#subdirectory=examples/python"
  PYTHONPATH=$here/from-git "$python" -c 'import rondo; assert rondo.Communicator().allreduce(7) == 7'
  TEST_BUILD=$PWD/build/default TEST_TOOLS=$tools PYTHONPATH=$here/site:$here/helpers \
    in_own_network "$python" -B -m pytest -q -p no:cacheprovider --durations=8 tests/frameworks
)

# The schedule checker on thousands of ranks. It needs about 4 GiB.
check_schedules() {
  need "${test_packages[@]}"
  configure default "${strict[@]}"
  build default call-tests
  run_tests default --label-regex exhaustive
}

# variant TREE COMPILER FLAGS [CMAKE OPTIONS]
variant() { configure "$1" "${strict[@]}" -DCMAKE_CXX_COMPILER="$2" -DCMAKE_CXX_FLAGS="$3" "${@:4}"; }

check_fast_math() {
  need "${test_packages[@]}" clang-19
  local compiler
  for compiler in g++ clang++-19; do
    # Warnings are no errors here, because under -march=native they depend on the processor.
    variant "fast-math-$compiler" "$compiler" "-O3 -ffast-math -march=native" -DRONDO_BUILD_TOOLS=OFF \
      -DCMAKE_COMPILE_WARNING_AS_ERROR=OFF
    build "fast-math-$compiler" number-tests
    run_tests "fast-math-$compiler" --label-regex numbers
  done
}

# The NEON kernels and everything around them, emulated.
check_arm() {
  need "${test_packages[@]}" g++-aarch64-linux-gnu qemu-user
  variant arm aarch64-linux-gnu-g++ -O2 -DRONDO_BUILD_TOOLS=OFF -DCMAKE_SYSTEM_NAME=Linux \
    -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CROSSCOMPILING_EMULATOR="qemu-aarch64;-L;/usr/aarch64-linux-gnu"
  build arm number-tests
  TEST_MOST_RANKS=5 run_tests arm --label-regex numbers
}

sanitized() {
  need "${test_packages[@]}" clang-19 libclang-rt-19-dev
  variant address clang++-19 "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS"
  build address "$@"
}

# run_fuzzers OPTION. What they find goes to build/address/corpus.
run_fuzzers() {
  local name
  for name in control_messages data_framing handshake launcher_text; do
    mkdir -p "build/address/corpus/$name"
    "build/address/bin/fuzz-$name" "$1" -max_len=1024 -timeout=10 -verbosity=0 -print_final_stats=1 \
      -artifact_prefix=build/address/ "build/address/corpus/$name" "tests/fuzz/$name"
  done
}

check_fuzz() {
  sanitized fuzzers
  run_fuzzers -max_total_time=600
}

check_chaos() {
  need "${test_packages[@]}"
  configure default "${strict[@]}"
  build default call-tests
  TEST_TRIALS=2000 TEST_LANES=4 build/default/bin/call-tests 'every trial of chaos*'
}

# verify_model ERRORS -DNAME=VALUE... searches all states of the census, and expects so many errors.
verify_model() (
  mkdir -p build/model
  cd build/model || return
  spin -a "${@:2}" ../../tests/model/census.pml
  gcc -O1 -w -DSAFETY -DNOREDUCE -o pan pan.c
  ./pan -n -w24 -m100000 >report
  echo "${*:2}: $(grep -oP '\S+ states, stored' report), $(grep -oP 'errors: \d+' report)"
  if ! grep -q "errors: $1" report || grep -qE 'too small|out of memory' report; then
    refuse "$(<report)"
  fi
)

check_model() {
  need spin gcc
  verify_model 0 -DFLAW=0 -DRANKS=3 -DDEATHS=2 -DSUSPICIONS=6
  verify_model 0 -DFLAW=0 -DRANKS=3 -DDEATHS=1 -DSUSPICIONS=1 -DDELAYS
  verify_model 0 -DFLAW=0 -DRANKS=4 -DDEATHS=2 -DSUSPICIONS=1
  verify_model 0 -DFLAW=0 -DRANKS=4 -DDEATHS=1 -DSUSPICIONS=2
  verify_model 1 -DFLAW=1 -DRANKS=3 -DDEATHS=2 -DSUSPICIONS=6
  verify_model 1 -DFLAW=2 -DRANKS=3 -DDEATHS=2 -DSUSPICIONS=6
}

check_address() {
  sanitized {number,job,call,gpu}-tests fuzzers
  run_fuzzers -runs=0
  local -x UCX_MEM_EVENTS=n  # or UCX patches the sanitizer's mmap, and crashes
  TEST_MOST_RANKS=6 run_tests address --label-exclude 'footprint|exhaustive|wide|fabrics|examples|tools' \
    --exclude-regex '^every schedule |_NOT_BUILT'
}

# ThreadSanitizer sees one process, so this runs the tests whose ranks are threads. The schedule checker has none.
check_thread() {
  need "${test_packages[@]}" clang-19 libclang-rt-19-dev
  variant thread clang++-19 "-O1 -g1 -fsanitize=thread" -DRONDO_BUILD_TOOLS=OFF
  build thread all
  local -x TSAN_OPTIONS=halt_on_error=1 TEST_MOST_RANKS=5
  run_tests thread --label-exclude 'processes|hosts|footprint|exhaustive|wide' --exclude-regex '^(every schedule|schedules) '
  sabotage
}

run_in_turn() {
  local check started
  for check; do
    echo "== $check"
    started=$SECONDS
    "check_$check"
    echo "== $check passed in $((SECONDS - started)) s"
  done
}

run_checks() {
  local check
  for check; do
    if [[ " ${checks[*]} ${checks_on_request[*]} " != *" $check "* ]]; then
      echo "cmake/dev: unknown check \"$check\"; there are: ${checks[*]} ${checks_on_request[*]}" >&2
      exit 2
    fi
  done
  if (($# == 0)); then run_all_checks true; else run_in_turn "$@"; fi
}

# run_all_checks COMMAND..., which goes first. Tests leave the cores idle much of the time, and what only compiles can
# use that.
run_all_checks() {
  need "${test_packages[@]}" "${hip_packages[@]}" "${tidy_packages[@]}" spin
  local only_compiling=(headers gpu_code tidy model) beside check status=0
    python_tools
  set -m  # for a process group that can be ended
  chrt --idle 0 cmake/dev test full "${only_compiling[@]}" >build/beside.log 2>&1 </dev/null &
  beside=$!
  set +m
  # shellcheck disable=SC2064  # $beside is local
  trap "kill -- -$beside 2>/dev/null || true" EXIT
  "$@"
  for check in "${checks[@]}"; do
    [[ " ${only_compiling[*]} " == *" $check "* ]] || run_in_turn "$check"
  done
  wait $beside || status=$?
  trap - EXIT
  cat build/beside.log
  return $status
}

# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: clang-tidy. Most of its time goes to the library, so sources share translation units where they can.

tidy_packages=(clang-19 clang-tidy-19 libmpich-dev libgloo-dev pkgconf python3-dev python3-venv)

# join_sources NAME SOURCE... Each one's entry point gets a name of its own.
join_sources() {
  local source number=0
  for source in "${@:2}"; do
    printf '#define %s entry_%d\n' main $((++number)) LLVMFuzzerTestOneInput $number
    printf '#include "%s"\n#undef main\n#undef LLVMFuzzerTestOneInput\n' "$PWD/$source"
  done >"build/tidy/$1.cpp"
}

# The examples use the same names, so each gets a namespace. The analyzer looks into included sources only under a name
# like this one.
join_examples() {
  local example number=0
  {
    grep -h '^#include <' "$@" | sort -u
    for example; do printf 'namespace example_%d {\n#include "%s"\n}\n' $((++number)) "$PWD/$example"; done
  } >build/tidy/UnifiedSource.cpp
}

# Each line holds the arguments of one run. The longest come first.
tidy_runs() {
  local examples mpi python name
  local joined="--checks=-misc-use-internal-linkage,-bugprone-exception-escape"
  local flags="-- -std=c++20 -Iinclude -Wno-return-type"
  mapfile -t examples < <(find examples -maxdepth 1 -name '*.cpp' -not -name 'gpu_*')
  mpi="-isystem $(pkg-config --variable includedir mpich)"
  python="-isystem $(build/python/bin/python -m nanobind --include_dir) $(pkg-config --cflags python3 | sed 's/-I/-isystem /g')"
  join_examples "${examples[@]}"
  join_sources tools bench/networks.cpp bench/sweep/[!g]*.cpp bench/micro/*.cpp bench/compare/rondo.cpp examples/c/*.cpp
  join_sources more_tools bench/doctor/*.cpp bench/simulate/*.cpp examples/launcher/*.cpp tests/launchers/checked.cpp
  join_sources gpu_tools bench/sweep/gpu.cpp bench/gpu_{fold,kernels}.cpp
  join_sources fuzzers tests/fuzz/*.cpp
  join_sources with_mpi examples/mpi/*.cpp tests/launchers/beside_mpi.cpp bench/compare/mpi.cpp
  join_sources binding examples/python/binding/*.cpp
  join_sources consumers tests/consumer/*.cpp bench/scale/probe.cpp

  grep -oP '"file": "\K[^"]+' build/tidy/compile_commands.json | sort -u |
    grep -P '/\w+-tests\.dir/|/tests/(emulator|support)/|\.c$' | sed 's|^|-p build/tidy |'
  for name in UnifiedSource tools more_tools fuzzers consumers with_mpi; do
    echo "$joined build/tidy/$name.cpp $flags -Iexamples/c -DWITH_JSON -DMPICH_SKIP_MPICXX= $mpi"
  done
  echo "$joined build/tidy/gpu_tools.cpp -- -std=c++20 -Itests/emulator -Iinclude -Wno-return-type"
  echo "$joined build/tidy/binding.cpp $flags $python -Iexamples/c"
  for name in examples/gpu_training.cpp tests/gpu/{bare_main,fold_kernels}.cpp tests/consumer/gpu/main.cpp; do
    echo "$name $flags -Itests $(hip_flags_for_clang) --cuda-host-only --offload-arch=gfx90a"
  done
  printf "%s $flags\n" bench/compare/gloo.cpp tests/launchers/checked_main.cpp
  printf "%s -- $mpi\n" tests/frameworks/*.c
}

check_tidy() {
  need "${test_packages[@]}" "${tidy_packages[@]}" "${hip_packages[@]}"
  python_tools
  variant tidy clang++-19 -O0
  tidy_runs >build/tidy/runs
  with_huge_pages xargs -P "$jobs" -L 1 clang-tidy-19 --quiet <build/tidy/runs
}

# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: clang-tidy. Most of its time goes to the library's headers, so sources share translation units.
# Version 22 passes over the system's headers, and takes about half as long as 19.

tidy_packages=(clang-tidy-22 libmpich-dev libgloo-dev pkgconf python3-dev python3-venv)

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
    echo "#include \"$PWD/bench/sweep/no_gpu.cpp\""  # which cannot be with gpu.cpp, among the tools
    for example; do printf 'namespace example_%d {\n#include "%s"\n}\n' $((++number)) "$PWD/$example"; done
  } >build/tidy/UnifiedSource.cpp
}

# Each line holds the arguments of one run. The longest come first.
tidy_runs() {
  local examples tests mpi python hip name torch=$tools/torch-newest/lib/python3.12/site-packages/torch/include
  local joined="--checks=-misc-use-internal-linkage,-bugprone-exception-escape"
  local flags="-- -std=c++20 -Itests/emulator -Iinclude -Itests -Iexamples/c -Icmake/objects -Wno-return-type"
  mapfile -t examples < <(find examples -maxdepth 1 -name '*.cpp' -not -name 'gpu_*')
  mapfile -t tests < <(find tests -name '*_test.cpp' | sort)
  mpi="-isystem $(pkg-config --variable includedir mpich) -DMPICH_SKIP_MPICXX="
  python="-isystem $(build/python/bin/python -m nanobind --include_dir) $(pkg-config --cflags python3 | sed 's/-I/-isystem /g')"
  # Debian's HIP headers use three names that Clang no longer has.
  hip="$(hip_flags_for_clang) -D__AMDGCN_WAVEFRONT_SIZE=64 -D__llvm_amdgcn_rcp_f16= -D__llvm_amdgcn_rcp_2f16="
  join_examples "${examples[@]}"
  join_sources tests "${tests[@]}" tests/interface/every_header.cpp tests/{consumer,emulator,fuzz}/*.cpp \
    tests/support/{call_*,combinations,command,hosts,plugin,programs,ranks}.cpp
  join_sources tools bench/sweep/[!n]*.cpp bench/{micro,doctor,simulate,scale,status}/*.cpp bench/compare/{rondo,mpi}.cpp \
    bench/gpu_fold.cpp examples/{c,cli,jax,launcher,python/binding}/*.cpp examples/mpi/[!p]*.cpp \
    cmake/objects/*.cpp tests/integration/launchers/*.cpp tests/verbs/verbs_beside_mpi.cpp
  join_sources for_hip examples/gpu_training.cpp tests/gpu/fold_kernels.cpp tests/consumer/gpu/main.cpp

  echo "$joined build/tidy/tests.cpp $flags $mpi -isystem /usr/include/eigen3" -D{TOPOLOGIES,PROGRAM_DIRECTORY,CORRUPTING_SOCKET,STRICT_LIBFABRIC,PLUGIN}=__FILE__
  echo "$joined build/tidy/tools.cpp $flags $mpi $python -DWITH_JSON"
  echo "$joined build/tidy/UnifiedSource.cpp $flags"
  echo "$joined build/tidy/for_hip.cpp ${flags/-Itests\/emulator/} $hip --cuda-host-only --offload-arch=gfx90a"
  for name in examples/python/rondo/torch/backend/module.cpp tests/integration/frameworks/emulated_device.cpp; do
    echo "$name -- -std=c++20 -Iexamples/c $python -isystem $torch -isystem $torch/torch/csrc/api/include"
  done
  echo "examples/mpi/preload.cpp $flags $mpi -DCORE_LIBRARY=__FILE__"
  for name in bench/compare/gloo.cpp tests/gpu/link_bytes.cpp tests/support/{corrupting_socket,oracle,strict_fabric}.cpp; do
    echo "$name $flags -DREAL_LIBFABRIC=__FILE__"
  done
  printf "%s -- -Iexamples/c $mpi\n" tests/{c,integration/frameworks{,/programs}}/*.c bench/frameworks/*.c examples/c/*.c
}

# A wrong header filter passes everything, so a check that the library does not heed must be heard from.
tidy_sees_library() {
  local report
  echo '#include <rondo/core/version.hpp>' >build/tidy/canary.cpp
  report=$(clang-tidy-22 --quiet --checks=portability-avoid-pragma-once build/tidy/canary.cpp -- -std=c++20 -Iinclude) || true
  [[ $report == *core/version.hpp:*avoid-pragma-once* ]] || refuse "clang-tidy reports nothing from the library's headers"
}

prepare_tidy() {
  need "${test_packages[@]}" "${tidy_packages[@]}" "${hip_packages[@]}"
  python_tools
  need_newest_torch
  mkdir -p build/tidy
  tidy_sees_library
  tidy_runs >build/tidy/runs
  xargs -P "$jobs" -L 1 clang-tidy-22 --quiet <build/tidy/runs
}

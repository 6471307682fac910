# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: the tests again, under other compilers, flags and processors, and the fuzzers.

sanitizer_packages=(clang-19 libclang-rt-19-dev)
arm_packages=(g++-aarch64-linux-gnu qemu-user)

prepare_fast_math() {
  need "${test_packages[@]}" clang-19
  build fast-math-gcc
  build fast-math-clang
}

check_fast_math() {
  ctest --preset fast-math-gcc
  ctest --preset fast-math-clang
}

prepare_arm() {
  need "${test_packages[@]}" "${arm_packages[@]}"
  build arm
}

check_arm() { ctest --preset arm; }

prepare_address() {
  need "${test_packages[@]}" "${sanitizer_packages[@]}"
  need_tools torch
  local helpers=$PWD/build/address/helpers python=$tools/torch/bin/python
  [[ -d $helpers ]] || PIP_ROOT_USER_ACTION=ignore "$python" -m pip install --quiet --target "$helpers" 'nanobind==3.*' pytest
  configure address -DRONDO_TEST_NANOBIND="$helpers/nanobind/cmake" -DPython_EXECUTABLE="$python"
  build address
  build address python-package
}

check_address() {
  run_fuzzers -runs=0
  ctest --preset address
  test_sanitized_binding
}

# Python itself has no sanitizer, so the runtime is preloaded, with the libstdc++ whose `throw` it wraps. The interpreter
# frees little at exit, so leaks are not looked for, and its own allocator would hide a use after free.
test_sanitized_binding() {
  local runtime
  runtime=$(clang++-19 -print-file-name="libclang_rt.asan-$(uname -m).so")
  in_own_network env LD_PRELOAD="$runtime $tools/torch/lib/libstdc++.so.6" ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc \
    UCX_MEM_EVENTS=n TEST_BUILD="$PWD/build/address" TEST_TOOLS="$tools" \
    PYTHONPATH="$PWD/build/address/python:$PWD/build/address/helpers" \
    "$tools/torch/bin/python" -B -m pytest -q -p no:cacheprovider --capture=sys tests/integration/frameworks/test_{python,exit}.py
}

prepare_thread() {
  need "${test_packages[@]}" "${sanitizer_packages[@]}"
  build thread
}

check_thread() {
  ctest --preset thread
  TSAN_OPTIONS=halt_on_error=1 sabotage
}

# run_fuzzers OPTION. What they find goes to build/address/corpus.
run_fuzzers() {
  local name
  for name in control_messages data_framing handshake launcher_text stream_segments; do
    mkdir -p "build/address/corpus/$name"
    "build/address/bin/fuzz-$name" "$1" -max_len=1024 -timeout=10 -verbosity=0 -print_final_stats=1 \
      -artifact_prefix=build/address/ "build/address/corpus/$name" "tests/fuzz/$name"
  done
}

check_fuzz() {
  prepare_address
  run_fuzzers -max_total_time=600
}

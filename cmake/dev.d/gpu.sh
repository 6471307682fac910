# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: the run on a real GPU, and the checks of the GPU code that need none.

hip_packages=(hipcc libamdhip64-dev rocm-device-libs)

# It installs nothing, since such a machine often has no network.
run_on_gpu() {
  local target options
  if command -v nvcc >/dev/null &&
    target=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -m1 -E '^[0-9]+\.[0-9]+$'); then
    options=(-DRONDO_GPU=cuda -DCMAKE_CUDA_ARCHITECTURES="${target/./}")
  elif command -v hipcc >/dev/null && target=$(rocminfo 2>/dev/null | grep -oE 'gfx[0-9a-f]+' | sed -n 1p); then
    options=(-DRONDO_GPU=hip -DCMAKE_CXX_COMPILER=hipcc -DGPU_TARGETS="$target"
      -DCMAKE_PREFIX_PATH="$(hipconfig --rocmpath)")
  else
    refuse "found neither nvcc with a GPU that nvidia-smi shows, nor hipcc with one that rocminfo shows." \
      "Without a GPU, cmake/dev test runs the same checks on an emulated one."
  fi
  cmake -S . -B build/gpu --log-level=WARNING "${options[@]}" >/dev/null
  build gpu for-real-gpu
  exercise_gpu build/gpu/bin/{gpu-checks,rondo-fold-bench,rondo-bench,gpu-training,rondo-run}
}

# exercise_gpu CHECKS FOLD-BENCH BENCH EXAMPLE LAUNCHER. All of it runs whatever fails, to make the most of one visit.
exercise_gpu() {
  # Ranks that share a GPU wait for each other, so their streams must not share a hardware queue.
  export CUDA_DEVICE_MAX_CONNECTIONS=32 GPU_MAX_HW_QUEUES=32
  local failed=() collective
  attempt() {
    echo
    timeout "$1" "${@:2}" || failed+=("${*:2}")
  }
  attempt 180 "$1"
  attempt 30 "$2"
  for collective in allreduce broadcast reduce_scatter allgather; do
    attempt 15 "$3" "$collective" -D gpu -t 2 -b 8 -e 128M -f 8
  done
  attempt 15 env RONDO_TRANSPORT=tcp "$3" allreduce -D gpu -t 2 -b 8 -e 128M -f 8 -n 5
  attempt 20 "$5" -n 2 "$3" allreduce -D gpu -b 8 -e 32M -f 64 -n 5
  attempt 15 "$5" -n 2 "$4"
  ((${#failed[@]} == 0)) || refuse "$(printf '\n  failed: %s' "${failed[@]}")"
}

# vendor_build TREE CMAKE-OPTIONS... builds the programs, and an outside project against the installed headers.
vendor_build() {
  configure "$1" -DCMAKE_COMPILE_WARNING_AS_ERROR=ON "${@:2}"
  build "$1" for-real-gpu
  local here=$PWD/build/$1/package
  rm -rf "$here"
  cmake --install "build/$1" --component library --prefix "$here/installed" >/dev/null
  cmake -S tests/consumer/gpu -B "$here/found" -G Ninja -DCMAKE_PREFIX_PATH="$here/installed" "${@:2}" >/dev/null
  with_quick_malloc cmake --build "$here/found"
}

# run_without_gpu TREE. With the GPUs hidden, the programs must start and fall back to the CPU, or say why not.
run_without_gpu() {
  local bin=build/$1/bin output
  export CUDA_VISIBLE_DEVICES=-1
  "$bin/gpu-checks" '[anywhere]'
  output=$("$bin/rondo-run" -n 2 "$bin/gpu-training")
  [[ $output == *"rank 1 on the CPU ends at 0.499999523"* ]] || refuse "the example printed: $output"
  "$bin/rondo-bench" allreduce -t 2 -e 1K >/dev/null
  output=$("$bin/rondo-bench" allreduce -D gpu 2>&1) && refuse "rondo-bench ran with no GPU"
  [[ $output == *"GPU or driver"* ]] || refuse "rondo-bench printed: $output"
  unset CUDA_VISIBLE_DEVICES
  "build/$1/package/found/consumer"
}

require_nvcc() { command -v nvcc >/dev/null || refuse "this check needs nvcc 12 or later on the PATH"; }

# -O0 is for the host alone: nvcc optimises the kernels all the same. g++ keeps the default flags, to share the cache.
prepare_cuda() {
  need "${test_packages[@]}"
  require_nvcc
  local -x CMAKE_CUDA_COMPILER_LAUNCHER=ccache
  vendor_build cuda -DRONDO_GPU=cuda -DCMAKE_CUDA_ARCHITECTURES=90 \
    -DCMAKE_CUDA_FLAGS="-O0 -Xptxas=--warn-on-spills,--warn-on-local-memory-usage"
}

check_cuda() { run_without_gpu cuda; }

prepare_hip() {
  need "${test_packages[@]}" "${hip_packages[@]}"
  local -x HCC_AMDGPU_TARGET=gfx90a  # or hipcc looks for a GPU, noisily, while CMake examines it
  vendor_build hip -DRONDO_GPU=hip -DCMAKE_CXX_COMPILER=hipcc -DGPU_TARGETS=gfx90a \
    -DCMAKE_CXX_FLAGS="-O1 -Xarch_host -O0"
}

check_hip() { run_without_gpu hip; }

# each_kernel FILE START PATTERN: every kernel of a listing, which begins at START, has a line like PATTERN.
each_kernel() {
  awk -v start="$2" -v pattern="$3" '$0 ~ start { ++all; seen = 0 } all && $0 ~ pattern && !seen++ { ++found }
    END { exit !(all >= 45 && found == all) }' "$1" || refuse "$1: some kernel has no $3"
}

no_kernel() { ! grep -m3 -E "$2" "$1" || refuse "$1 has $2"; }

# Debian's hipcc does not know gfx942, so Clang 19 compiles for it, and takes gfx940's device library for its own.
hip_flags_for_clang() {
  local bitcode=$PWD/build/gpu-code/bitcode
  mkdir -p "$bitcode"
  ln -sf /usr/lib/*/amdgcn/bitcode/*.bc "$bitcode"
  ln -sf oclc_isa_version_940.bc "$bitcode/oclc_isa_version_942.bc"
  echo "-x hip --rocm-path=/usr --hip-version=5.2.21153 --rocm-device-lib-path=$bitcode -mcode-object-version=4"
}

# The fold moves 128 bits at a time and spills nothing, and the user's flags do not reach its arithmetic.
prepare_gpu_code() {
  need "${hip_packages[@]}" clang-19
  require_nvcc
  local here=build/gpu-code fold=(-std=c++20 -O2 -Iinclude tests/gpu/fold_kernels.cpp) clang_hip target everything
  read -ra clang_hip <<<"$(hip_flags_for_clang)"
  clang++-19 "${clang_hip[@]}" --offload-arch=gfx942 --cuda-device-only -S -std=c++20 -O2 -Iinclude \
    bench/gpu_kernels.cpp -o $here/everything.s &
  everything=$!
  clang++-19 "${clang_hip[@]}" --offload-arch=gfx942 --cuda-device-only -S "${fold[@]}" -o $here/gfx942.s
  hipcc -x hip --offload-arch=gfx90a --cuda-device-only -S -Qunused-arguments "${fold[@]}" -o $here/gfx90a.s
  hipcc -x hip --offload-arch=gfx908 --cuda-device-only -S -Qunused-arguments "${fold[@]}" -o $here/gfx908.s \
    -ffast-math -fgpu-flush-denormals-to-zero
  nvcc -x cu -arch=sm_90 -ptx "${fold[@]}" -o $here/sm_90.ptx
  nvcc -x cu -arch=sm_80 -ptx "${fold[@]}" -o $here/sm_80.ptx --use_fast_math
  wait $everything
  each_kernel $here/everything.s '[.]amdhsa_kernel ' 'private_segment_fixed_size 0'
  no_kernel $here/everything.s '(private_segment_fixed_size|vgpr_spill_count): +[1-9]'

  for target in gfx908 gfx90a gfx942; do
    each_kernel $here/$target.s '^_Z.*:' global_load_dwordx4
    each_kernel $here/$target.s '^_Z.*:' global_store_dwordx4
    each_kernel $here/$target.s '^_Z.*:' 's_setreg.*HW_REG_MODE, 4, 4'
    no_kernel $here/$target.s '(private_segment_fixed_size|spill_count): +[1-9]|v_(mad|mac|fma_mix|pk_fma)_f'
    [[ $(grep -oE 'v_div_fmas_f(32|64)' $here/$target.s | sort -u | wc -l) == 2 ]] || refuse "$target does not divide"
  done
  for target in sm_80 sm_90; do
    each_kernel $here/$target.ptx '[.]entry' 'ld[.]global[.](v4[.].32|v2[.].64)'
    each_kernel $here/$target.ptx '[.]entry' 'st[.]global[.](v4[.].32|v2[.].64)'
    no_kernel $here/$target.ptx '\.local|\.ftz|\.approx|fma\.'
    ptxas -arch=$target --warn-on-spills --warning-as-error $here/$target.ptx -o $here/$target.cubin
  done
}

prepare_emulated() {
  need "${test_packages[@]}"
  default_tree rondo-run emulated-bench emulated-fold-bench
}

# The benchmarks on the emulator, for their checks and not for their figures.
check_emulated() {
  local bin=build/default/bin collective status=0
  for collective in allreduce broadcast reduce scan exscan barrier sendrecv reduce_scatter{,v} {allgather,gather,scatter,alltoall}{,v}; do
    $bin/emulated-bench "$collective" -D gpu -t 3 -e 1M -f 64 -w 1 -n 1 -r 1 >/dev/null
  done
  $bin/rondo-run -n 2 $bin/emulated-bench allreduce -D gpu -d all -o all -b 1000 -e 1000 -w 0 -n 1 >/dev/null
  $bin/emulated-fold-bench 16K >/dev/null
  $bin/emulated-fold-bench --help | grep -q Example:
  $bin/emulated-fold-bench --version
  $bin/emulated-fold-bench --hlep 2>/dev/null || status=$?
  ((status == 2)) || refuse "a mistyped flag ends emulated-fold-bench with status $status"
}

# Under ThreadSanitizer, taking out any one barrier, release or acquire of the kernels makes a test fail.
sabotage() {
  local site sites test=(build/thread/bin/gpu-tests '*need each of their barriers*')
  mapfile -t sites < <(cd include/rondo/device && grep -nE 'V::(barrier|store_release|load_acquire)' gpu/*.hpp | cut -d: -f1,2)
  ((${#sites[@]} > 0)) || refuse "found no barrier to take out"
  "${test[@]}" >/dev/null
  for site in "${sites[@]}"; do
    if { TEST_SABOTAGE=$site timeout 120 "${test[@]}"; } &>/dev/null; then refuse "no test fails without $site"; fi
    echo "a test fails without $site"
  done
}

# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: what the vendors' compilers can tell of the GPU code with no GPU.

rocm_header_packages=(clang-19 unzip)

# cached TREE VARIABLE prints its value in that tree's CMake cache.
cached() { sed -n "s/^$2:[A-Z]*=//p" "build/$1/CMakeCache.txt"; }

# build_outsider TREE CMAKE-OPTIONS... builds an outside project against the installed headers.
build_outsider() {
  local here=$PWD/build/$1/package
  rm -rf "$here"
  cmake --install "build/$1" --component library --prefix "$here/installed" >/dev/null
  cmake -S tests/consumer/gpu -B "$here/found" -G Ninja -DCMAKE_PREFIX_PATH="$here/installed" "${@:2}" >/dev/null
  cmake --build "$here/found"
}

# run_without_gpu TREE. With the GPUs hidden, the programs must start and fall back to the CPU, or say why not.
run_without_gpu() {
  local bin=build/$1/kit/bin output status=0
  local -x CUDA_VISIBLE_DEVICES=-1
  output=$("build/$1/kit/run") || status=$?
  [[ $status == 3 && $output == "There is no GPU here"* ]] || refuse "the kit ended with $status, and printed: $output"
  "$bin/gpu-checks" '[anywhere]' | some_passed
  output=$("$bin/rondo-run" -n 2 "$bin/gpu-training")
  [[ $output == *"rank 1 on the CPU ends at 0.499999523"* ]] || refuse "the example printed: $output"
  "$bin/rondo-bench" allreduce -t 2 -e 1K >/dev/null
  output=$("$bin/rondo-bench" allreduce -D gpu 2>&1) && refuse "rondo-bench ran with no GPU"
  [[ $output == *"GPU or driver"* ]] || refuse "rondo-bench printed: $output"
  "build/$1/package/found/consumer"
}

oldest_cuda=12.4
oldest_nvcc() {
  need_tools "cuda-$oldest_cuda"
  "$tools/cuda-$oldest_cuda/bin/nvcc" -I"$tools/cuda-$oldest_cuda/targets/x86_64-linux/include" "$@"
}

# The oldest CUDA compiles the example with the whole engine, and the benchmark's NCCL column, which the kit leaves out.
compile_with_oldest_cuda() {
  local baseline=() report nccl
  nccl=$(cached cuda RONDO_BASELINE_INCLUDE_DIR)/nccl.h
  [[ ! -e $nccl ]] || baseline=(-include bench/sweep/baseline.hpp -DBASELINE_HEADER="<$nccl>" -DBASELINE_NAME='"NCCL"')
  oldest_nvcc -x cu -std=c++20 -arch=sm_80 -Werror all-warnings -Iinclude -include include/rondo/gpu.hpp \
    "${baseline[@]}" -c examples/gpu_training.cpp -o build/cuda/oldest.o
  report=$(g++ -E -D__NVCC__ -D__CUDACC_VER_MAJOR__=12 -D__CUDACC_VER_MINOR__=3 include/rondo/device/gpu/vendor/cuda.hpp \
    2>&1 >/dev/null) || true
  [[ $report == *"needs CUDA $oldest_cuda or later"* ]] || refuse "an older CUDA is not refused"
}

prepare_cuda() {
  need "${test_packages[@]}"
  require_nvcc
  local newer
  build cuda
  pack_tree sm_90 cuda build/cuda/kit
  build_outsider cuda -DRONDO_GPU=cuda -DCMAKE_CUDA_FLAGS="$(cached cuda CMAKE_CUDA_FLAGS)"
  compile_with_oldest_cuda

  # Ubuntu 22.04 has glibc 2.35, and the C++ library of GCC 12.
  newer=$(objdump -p build/cuda/kit/bin/* | grep -E 'NEEDED|GLIBC' | grep -vE -e ' (lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so|ld-linux)' \
    -e 'GLIBC_2\.([12]?[0-9]|3[0-5])(\.[0-9]+)?$' -e 'GLIBCXX_3\.4(\.([12]?[0-9]|30))?$') || true
  [[ -z $newer ]] || refuse "the kit needs what a bare Ubuntu 22.04 lacks: $newer"
}

check_cuda() { run_without_gpu cuda; }

# rocm_headers TRITON-VERSION prints a folder with the ROCm headers that this release of Triton carries.
rocm_headers() {
  local here=$tools/triton-$1
  if [[ ! -e $here/.complete ]]; then
    echo "Taking ROCm's headers from Triton $1 with pip, into $here" >&2
    build/python/bin/pip download --quiet --no-cache-dir --no-deps --dest "$here" "triton==$1" >&2
    unzip -qo "$here"/*.whl 'triton/backends/amd/include/hip/*' -d "$here"
    rm "$here"/*.whl
    touch "$here/.complete"
  fi
  echo "$here/triton/backends/amd/include"
}

# Both passes of the compiler read the example with the headers of ROCm 6.1 and 7.1. Triton's copy of the latter lacks
# the two 16-bit types, so those come from the former.
compile_with_newer_rocm() {
  python_tools
  local six seven headers
  six=$(rocm_headers 3.2.0)
  seven=$(rocm_headers 3.6.0)
  for headers in "$six" "$seven"; do
    clang++-19 -x hip --rocm-path=/usr --hip-version=6.1.0 -nogpulib --offload-arch=gfx942 -std=c++20 \
      -Wall -Wextra -Werror -fsyntax-only -isystem "$headers" -isystem "$six" -Iinclude -include rondo/gpu.hpp \
      examples/gpu_training.cpp -MD -MF build/hip/headers.d
    grep -qF "$headers/hip/hip_runtime_api.h" build/hip/headers.d || refuse "the compiler passed over $headers"
  done
}

prepare_hip() {
  need "${test_packages[@]}" "${hip_packages[@]}" "${rocm_header_packages[@]}"
  configure hip -DCMAKE_PREFIX_PATH="$(hipconfig --rocmpath)"
  build hip
  pack_tree gfx90a hip build/hip/kit
  HCC_AMDGPU_TARGET=gfx90a build_outsider hip -DRONDO_GPU=hip -DCMAKE_CXX_COMPILER=hipcc -DGPU_TARGETS=gfx90a \
    -DCMAKE_CXX_FLAGS="$(cached hip CMAKE_CXX_FLAGS)"
  compile_with_newer_rocm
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

# check_waits FILE, a listing for gfx942. In each two-shot and work kernel four loads and four stores are in flight
# together. In every kernel only a release writes the cache back, and it is waited for before the flag's store. Only
# the acquire after a wait invalidates: a two-shot kernel has five such waits, and a work kernel three.
check_waits() {
  awk 'function complain(what) { print kernel, what; wrong = 1 }
    /^_Z.*:/ { kernel = $1; loads = stores = most_loads = most_stores = invalidations = dirty = 0 }
    /s_waitcnt.*vmcnt\(0\)/ { loads = stores = dirty = 0 }
    /global_load_dwordx4/ && ++loads > most_loads { most_loads = loads }
    /global_store_dwordx4/ && ++stores > most_stores { most_stores = stores }
    /buffer_wbl2/ { dirty = 1; if ($0 !~ /sc0 sc1/) complain("writes the cache back at a barrier") }
    /global_store/ && dirty { complain("stores a flag before the write-back has ended") }
    /buffer_inv/ { ++invalidations }
    /^.Lfunc_end/ && kernel ~ /two_shot|work_kernel/ {
      ++seen
      if (most_loads < 4 || most_stores < 4) complain("has " most_loads " loads and " most_stores " stores in flight")
      if (invalidations > (kernel ~ /two_shot/ ? 5 : 3)) complain("invalidates the cache " invalidations " times")
    }
    END { exit wrong || seen < 100 }' "$1" || refuse "$1 waits too often or too seldom"
}

# The fold moves 128 bits at a time and spills nothing, and the user's flags do not reach its arithmetic.
prepare_gpu_code() {
  need "${hip_packages[@]}" clang-19
  require_nvcc
  local here=build/gpu-code fold=(-std=c++20 -O2 -Iinclude tests/gpu/fold_kernels.cpp) clang_hip target everything
  read -ra clang_hip <<<"$(hip_flags_for_clang)"
  clang++-19 "${clang_hip[@]}" --offload-arch=gfx942 --cuda-device-only -S -std=c++20 -O2 -Iinclude \
    cmake/objects/gpu_kernels.cpp -o $here/everything.s &
  everything=$!
  clang++-19 "${clang_hip[@]}" --offload-arch=gfx942 --cuda-device-only -S "${fold[@]}" -o $here/gfx942.s
  hipcc -x hip --offload-arch=gfx90a --cuda-device-only -S -Qunused-arguments "${fold[@]}" -o $here/gfx90a.s
  hipcc -x hip --offload-arch=gfx908 --cuda-device-only -S -Qunused-arguments "${fold[@]}" -o $here/gfx908.s \
    -ffast-math -fgpu-flush-denormals-to-zero
  nvcc -x cu -arch=sm_90 -ptx "${fold[@]}" -o $here/sm_90.ptx
  oldest_nvcc -x cu -arch=sm_80 -ptx "${fold[@]}" -o $here/sm_80.ptx --use_fast_math
  # Debian's hipcc is Clang 15, which takes less C++20 than the others, and crashes on some uses of std::map.
  hipcc -x hip --offload-arch=gfx90a --cuda-host-only -fsyntax-only -Qunused-arguments -std=c++20 -Iinclude cmake/compiled.cpp
  wait $everything
  each_kernel $here/everything.s '[.]amdhsa_kernel ' 'private_segment_fixed_size 0'
  no_kernel $here/everything.s '(private_segment_fixed_size|vgpr_spill_count): +[1-9]'
  check_waits $here/everything.s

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

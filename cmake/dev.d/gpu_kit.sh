# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: the kit that tests a real GPU, and its rehearsal on the emulator.

hip_packages=(hipcc libamdhip64-dev rocm-device-libs)
most_kit_mib=56

require_nvcc() { command -v nvcc >/dev/null || refuse "this needs nvcc 12.4 or later on the PATH"; }

# The name that a vendor's compiler has for an architecture, however it was typed.
architecture_of() {
  local typed=${1,,}
  if [[ $typed =~ ^(sm_?|compute_)?([0-9]{1,2})\.?([0-9][af]?)$ ]]; then
    echo "sm_${BASH_REMATCH[2]}${BASH_REMATCH[3]}"
  elif [[ $typed =~ ^gfx[0-9a-f]{3,4}$ ]]; then
    echo "$typed"
  else
    echo "cmake/dev: \"$1\" is no GPU architecture; one reads like sm_90 or gfx90a" >&2
    exit 2
  fi
}

# build_for ARCHITECTURE TREE [CMAKE OPTIONS]. CMake links CUDA's runtime statically.
build_for() {
  need "${test_packages[@]}"
  if [[ $1 == sm_* ]]; then
    require_nvcc
    configure default -B "build/$2" -DRONDO_GPU=cuda -DCMAKE_CUDA_ARCHITECTURES="${1#sm_}" "${@:3}"
  else
    command -v hipcc >/dev/null || need "${hip_packages[@]}"
    local -x HCC_AMDGPU_TARGET=$1 # or hipcc looks for a GPU, noisily, while CMake examines it
    configure default -B "build/$2" -DRONDO_GPU=hip -DCMAKE_CXX_COMPILER=hipcc -DGPU_TARGETS="$1" \
      -DCMAKE_PREFIX_PATH="$(hipconfig --rocmpath)" "${@:3}"
  fi
  cmake --build "build/$2" --parallel "$jobs" --target gpu-kit
}

# list_tests PROGRAM prints the file and the name of each test that runs on any GPU. The two versions of Catch2 list
# tests differently, so the names come from the sources, and the program says which it has.
list_tests() {
  local file name
  while read -r file; do
    while read -r name; do
      if grep -qF "$name" "$1"; then printf '%s\t%s\n' "$file" "$name"; fi
    done < <(grep -oP '^TEST_CASE\("\K[^"]+' "tests/gpu/$file.cpp")
  done < <(grep -oP '#include "\K\w+' tests/gpu/on_any_gpu.cpp && echo c_interface_test)
}

# fill_kit FOLDER BUILT-FOR NAME=PROGRAM...
fill_kit() {
  local program
  rm -rf "${1:?}/bin"
  mkdir -p "$1/bin"
  for program in "${@:3}"; do strip -o "$1/bin/${program%%=*}" "${program#*=}"; done
  install tests/gpu/kit.sh "$1/run"
  install -m 644 tests/gpu/torch_on_gpu.py "$1"
  echo "$2" >"$1/built-for.txt"
  list_tests "$1/bin/gpu-checks" >"$1/tests.txt"
}

# pack_tree ARCHITECTURE TREE FOLDER
pack_tree() {
  local name programs=() size
  for name in gpu-checks gpu-training rondo-bench rondo-fold-bench rondo-run; do
    programs+=("$name=build/$2/bin/$name")
  done
  for name in "build/$2"/lib/librondo-{cuda,hip}.so; do
    [[ ! -e $name ]] || programs+=("${name##*/}=$name")
  done
  fill_kit "$3" "$1" "${programs[@]}"
  size=$(du --apparent-size --summarize --block-size=1M --exclude=results "$3" | cut -f1)
  ((size <= most_kit_mib)) || refuse "the kit has $size MiB, and may have $most_kit_mib"
  echo "The kit for $1 is in $3, and has $size MiB. Copy that folder to the GPU's machine, and start its script: ./run"
}

pack_kit() {
  if (($# != 1)); then
    echo "cmake/dev: gpu pack takes one architecture, such as sm_90 or gfx90a${2:+, and not also \"$2\"}" >&2
    exit 2
  fi
  local architecture
  architecture=$(architecture_of "$1") || exit
  build_for "$architecture" "for-$architecture" -DRONDO_BASELINE_LIBRARY=OFF # the other machine may lack NCCL or RCCL
  build_wheel >/dev/null
  rm -rf build/gpu-kit/python
  "$tools/wheel/bin/python" -m pip install --quiet --root-user-action=ignore --no-deps --no-compile \
    --target build/gpu-kit/python build/wheel/*.whl
  rm -r build/gpu-kit/python/{bin,rondo/librondo-jax.so}
  pack_tree "$architecture" "for-$architecture" build/gpu-kit
}

run_on_gpu() {
  local found
  if command -v nvcc >/dev/null &&
    found=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -m1 -E '^[0-9]+\.[0-9]+$'); then
    found=$(architecture_of "$found")
  elif ! command -v hipcc >/dev/null || ! found=$(rocminfo 2>/dev/null | grep -m1 -oE 'gfx[0-9a-f]+'); then
    refuse "found neither nvcc with a GPU that nvidia-smi shows, nor hipcc with one that rocminfo shows." \
      "For a GPU in another machine, use cmake/dev gpu pack. cmake/dev test runs the same tests on an emulated one."
  fi
  build_for "$found" gpu
  pack_tree "$found" gpu build/gpu/kit >/dev/null
  build/gpu/kit/run
}

prepare_emulated() {
  need "${test_packages[@]}" python3
  build default-strict rondo-run gpu-tests emulated-bench emulated-fold-bench link-bytes
}

# The kit's script on the emulator, under HIP's rules since the suite has had CUDA's. Then the benchmarks' other checks.
check_emulated() {
  local bin=build/default/bin kit=build/emulated-kit collective status=0
  fill_kit $kit emulator {gpu-checks=$bin/gpu-tests,rondo-bench=$bin/emulated-bench,rondo-run=$bin/rondo-run} \
    rondo-fold-bench=$bin/emulated-fold-bench librondo-cuda.so=$bin/librondo-cuda.so
  TEST_VENDOR=hip KIT_FOLD_BYTES=16K KIT_SWEEP_BYTES=256K $kit/run --slow 5
  python3 -m json.tool $kit/results/figures.json | grep -c percent_of_copy >/dev/null
  for collective in allreduce broadcast reduce scan exscan barrier sendrecv reduce_scatter{,v} {allgather,gather,scatter,alltoall}{,v}; do
    $bin/emulated-bench "$collective" -D gpu -t 3 -e 1M -f 64 -w 1 -n 1 -r 1 >/dev/null
  done
  $bin/rondo-run -n 2 $bin/emulated-bench allreduce -D gpu -d all -o all -b 1000 -e 1000 -w 0 -n 1 >/dev/null
  $bin/link-bytes
  $bin/emulated-fold-bench --help | grep -q Example:
  $bin/emulated-fold-bench --version
  $bin/emulated-fold-bench --hlep 2>/dev/null || status=$?
  ((status == 2)) || refuse "a mistyped flag ends emulated-fold-bench with status $status"
}

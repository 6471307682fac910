#!/usr/bin/env bash
# The `run` script of the GPU kit. It lies beside bin/, and needs nothing but bash, coreutils and awk. Its
# tests across hosts also need ip, unshare, and the right to make network namespaces. Those of PyTorch
# need Python with torch, and a C++ compiler.
set -uo pipefail
kit=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
bin=$kit/bin

usage() {
  cat <<EOF_USAGE
usage: run [--out FOLDER] [--slow N] [--list] [NAME...]

Runs rondo's GPU tests and benchmarks, from the simplest to the hardest, in under 8 minutes. With NAMEs, it runs only
those that hold one of them. It carries on after a failure, and writes log.txt and figures.json.

  --out FOLDER   where to write (results, beside this script)
  --slow N       multiply every time limit by N
  --list         print the names, and run nothing
  -h, --help

The status is 0 if all passed, 1 if not, 2 for a mistake here, and 3 if there is no GPU.

Example: ./run --out /tmp/results fold "default stream"
EOF_USAGE
}

# Each line calls `step NAME SECONDS COMMAND...`. A file of tests that is added to gpu-checks gets a line here.
plan() {
  tests_of fold_test 20
  step "the fold beside the card's copy" 40 "$bin/rondo-fold-bench" "${KIT_FOLD_BYTES:-256M}"
  tests_of conformance_test 40
  tests_of figures_test 30
  tests_of default_stream_test 20
  tests_of streams_test 20
  tests_of accumulator_test 30
  tests_of peer_messages_test 30
  tests_of capture_test 30
  tests_of c_interface_test 30
  local collective name
  for collective in allreduce broadcast; do
    sweep "$collective over peer memory, 2 threads" "$bin/rondo-bench" "$collective" -t 2
    sweep "$collective through the host, 2 threads" "$bin/rondo-bench" "$collective" -t 2 --transport tcp
  done
  for collective in reduce_scatter allgather; do
    sweep "$collective over peer memory, 2 threads" "$bin/rondo-bench" "$collective" -t 2
  done
  sweep "allreduce over peer memory, 2 processes" "$bin/rondo-run" -n 2 "$bin/rondo-bench" allreduce
  [[ $target == emulator ]] || step "the training example, 2 processes" 20 "$bin/rondo-run" -n 2 "$bin/gpu-training"
  for name in "GPUs get the oracle's bits over peer memory" "GPUs get the oracle's bits through the host"; do
    step "as processes: $name" 60 env TEST_AS_PROCESSES=1 "$bin/gpu-checks" "$name"
  done
  if $has_torch; then
    step "PyTorch: building the back end" 90 "${with_package[@]}" python3 -c 'from rondo.torch._build import extension; extension()'
    for name in kernels host; do
      step "PyTorch: DDP and the collectives, on the $name" 60 "${with_package[@]}" "$bin/rondo-run" -n 2 python3 "$kit/torch_on_gpu.py" $name
    done
  fi
  if $has_namespaces; then tests_of across_hosts_test 60; fi
  tests_of failures_test 45
  tests_of held_stream_test 45

  # It runs one kernel at a time, so only one rank can take part.
  if $has_sanitizer; then
    for name in "the fold kernel gives*" "the batch copy kernel*" "one GPU alone*"; do
      step "compute-sanitizer: $name" 40 compute-sanitizer --error-exitcode 1 --report-api-errors no "$bin/gpu-checks" "$name"
    done
  fi
}

# tests_of FILE SECONDS. Each has a process of its own, since one that has used a GPU cannot fork ranks that do.
tests_of() {
  local names name
  mapfile -t names < <(awk -F '\t' -v file="$1" '$1 == file { print $2 }' "$kit/tests.txt")
  ((${#names[@]} > 0)) || step "the tests of $1 are in the kit" 1 false
  for name in "${names[@]}"; do step "$name" "$2" "$bin/gpu-checks" "${name//,/\\,}"; done
}

sweep() { step "sweep: $1" 20 "${@:2}" -D gpu -b 8 -e "${KIT_SWEEP_BYTES:-128M}" -f 8 -w 2 -n 10 -J "$scratch/report.json"; }

is_chosen() {
  local words
  for words in "${chosen[@]}"; do [[ ${1,,} != *"${words,,}"* ]] || return 0; done
  ((${#chosen[@]} == 0))
}

json_string() {
  local text=${1//\\/\\\\}
  text=${text//\"/\\\"}
  printf '"%s"' "${text//[[:cntrl:]]/ }"
}

# The lines of a step's output that end in a number and its unit.
figures_in() {
  local line comma='' pattern='^(.*[^ ]) +([0-9]+\.[0-9]+) (GB/s|us)( +([0-9]+)% of the copy)?$'
  while IFS= read -r line; do
    [[ $line =~ $pattern ]] || continue
    printf '%s\n      {"name": %s, "value": %s, "unit": "%s"%s}' "$comma" "$(json_string "${BASH_REMATCH[1]}")" \
      "${BASH_REMATCH[2]}" "${BASH_REMATCH[3]}" "${BASH_REMATCH[5]:+, \"percent_of_copy\": ${BASH_REMATCH[5]}}"
    comma=,
  done < <(tr -s ' ' <"$1")
}

# It is written anew after each step, so that it is whole if the machine is taken away.
write_json() {
  {
    printf '{\n  "format": "rondo-gpu-kit", "version": 1, "built_for": %s,\n' "$(json_string "$target")"
    printf '  "device": %s,\n  "steps": [%s\n  ]\n}\n' "$(json_string "$device")" "$records"
  } >"$out/figures.json"
}

say() { printf '%s\n' "$*" | tee -a "$out/log.txt"; }

run_step() {
  is_chosen "$1" || return 0
  local limit=$(($2 * slow)) left=$((deadline - SECONDS)) started=$SECONDS result=passed report=''
  : >"$scratch/output"
  rm -f "$scratch/report.json"
  if ((left <= 0)); then
    result="not run"
  else
    ((limit < left)) || limit=$left
    timeout --kill-after=3 "$limit" "${@:3}" &>"$scratch/output" </dev/null &
    running=$!
    wait $running 2>/dev/null || result=failed
    running=''
    [[ $result == passed ]] || ((SECONDS - started < limit)) || result="timed out"
    if grep -q '^No tests ran' "$scratch/output"; then result=failed; fi # which Catch2 2 takes for success
  fi
  say "$(printf '%-9s %3d s  %s' "$result" $((SECONDS - started)) "$1")"
  cat "$scratch/output" >>"$out/log.txt"
  if [[ $result == passed ]]; then
    grep -E ' (GB/s|us)( |$)' "$scratch/output" | grep -v '^#'
    [[ ! -s $scratch/report.json ]] || report=", \"report\": $(<"$scratch/report.json")"
  else
    grep -vE '^[-=~.]*$' "$scratch/output" | tail -n 30
    failed+=("$1")
  fi
  records+=$(printf '%s\n    {"name": %s, "result": "%s", "seconds": %d, "figures": [%s]%s}' "${records:+,}" \
    "$(json_string "$1")" "$result" $((SECONDS - started)) "$(figures_in "$scratch/output")" "$report")
  write_json
}

mistake() {
  echo "run: $*; see run --help" >&2
  exit 2
}

out=$kit/results slow=1 list=false chosen=()
while (($# > 0)); do
  case $1 in
    -h | --help) usage && exit ;;
    --list) list=true ;;
    --out=* | --slow=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
    --out) [[ -n ${2-} ]] || mistake "--out needs a folder" && out=$2 && shift ;;
    --slow) [[ ${2-} =~ ^[1-9][0-9]{0,2}$ ]] || mistake "--slow takes a number from 1 to 999" && slow=$2 && shift ;;
    -*) mistake "unknown option $1" ;;
    *) chosen+=("$1") ;;
  esac
  shift
done

target=$(<"$kit/built-for.txt") || exit 1
scratch=$(mktemp -d) || exit 1
trap 'rm -rf "$scratch"' EXIT

# A step has a process group of its own, which Ctrl-C does not reach.
running=''
trap '[[ -z $running ]] || kill "$running"; exit 130' INT TERM HUP

has_sanitizer=false
if [[ $target == sm_* ]] && command -v compute-sanitizer >/dev/null; then has_sanitizer=true; fi

has_namespaces=true has_torch=true
with_package=(env PYTHONPATH="$kit/python${PYTHONPATH:+:$PYTHONPATH}" XDG_CACHE_HOME="$scratch"
  RONDO_GPU_MODULE="$bin/librondo-$([[ $target == gfx* ]] && echo hip || echo cuda).so")

step() { printf '%s\n' "$1"; }
all_names=$(plan)
for words in "${chosen[@]}"; do
  [[ ${all_names,,} == *"${words,,}"* ]] || mistake "no test's name holds \"$words\""
done
if $list; then
  while IFS= read -r name; do ! is_chosen "$name" || echo "$name"; done <<<"$all_names"
  exit
fi

# A hang ends in rondo's own account of who waits for whom, well within a step's limit. Ranks that share a GPU wait for
# each other, so their streams must not share a hardware queue.
export RONDO_TIMEOUT=${RONDO_TIMEOUT:-$((8 * slow))s} RONDO_STREAM_HOLD=${RONDO_STREAM_HOLD:-$((4 * slow))s} TEST_VERBOSE=1
export CUDA_DEVICE_MAX_CONNECTIONS=${CUDA_DEVICE_MAX_CONNECTIONS:-32} GPU_MAX_HW_QUEUES=${GPU_MAX_HW_QUEUES:-32}
ulimit -c 0  # some tests stop their GPU on purpose
deadline=$((SECONDS + ${KIT_SECONDS:-465} * slow)) records='' failed=() device=''
mkdir -p "$out" && : >"$out/log.txt" || exit 1
write_json

if ! found=$(timeout --kill-after=3 $((30 * slow)) "$bin/rondo-fold-bench" 4K 2>&1 </dev/null) && [[ $found != "# device: "* ]]; then
  if [[ $found == *"no "*" GPU or driver"* ]]; then
    say "There is no GPU here, or no driver that this kit can use, so nothing was tested. It was built for $target."
    say "$(head -n 1 <<<"$found")"
    exit 3
  fi
  say "The kit, which was built for $target, cannot use this GPU: ${found:-it did not answer}"
  exit 1
fi
device=$(head -n 1 <<<"${found#\# device: }")
say "Testing $device, with a kit that was built for $target."
nvidia-smi >>"$out/log.txt" 2>/dev/null

if $has_sanitizer && [[ $(timeout 15 compute-sanitizer "$bin/rondo-fold-bench" 4K 2>&1 </dev/null) == *"Device not supported"* ]]; then
  say "compute-sanitizer does not support this device, and is left out."
  has_sanitizer=false
fi

if ! { unshare --net ip link add one type veth || unshare --net --map-root-user ip link add one type veth; } &>/dev/null; then
  say "This machine cannot make hosts of network namespaces with unshare and ip, so the tests across hosts are left out."
  has_namespaces=false
fi

if [[ $target == emulator ]] ||
  ! timeout 60 "${with_package[@]}" python3 -c 'import rondo, torch; assert torch.cuda.is_available()' &>/dev/null; then
  say "The tests of PyTorch are left out. They need python3 3.12 or later with NumPy, rondo and a torch that sees the GPU."
  has_torch=false
fi

step() { run_step "$@"; }
plan

least=$(awk '/^sum of .*% of the copy$/ && !/unaligned/ { print $(NF - 3) + 0 }' "$out/log.txt" | sort -n | head -n 1)
if [[ -n $least && $target != emulator ]]; then
  if ((least >= 90)); then verdict=met; else verdict=MISSED; fi
  say "The slowest aligned fold reaches $least% of the copy's bandwidth; the target of 90% is $verdict."
fi

say "The log and the figures are in $out."
if ((${#failed[@]} > 0)); then
  say "$(printf 'Did not pass: %s\n' "${failed[@]}")"
  exit 1
fi
say "All passed in $SECONDS s."

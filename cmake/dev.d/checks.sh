# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: running the slow checks. One called NAME has a function prepare_NAME, or check_NAME, or both. The first
# only computes, so it may be starved of the processor. The second runs ranks, which may not.

# CI runs the first list, which has every test and linter once. The second builds the same sources and tests again, with
# other compilers and flags.
checks=(format scripts package emulated launchers frameworks fabrics verbs tidy schedules interface gpu_code model)
rebuilds=(address thread fast_math arm cuda hip)
checks_on_request=(newer_fabrics all_verbs chaos churn fuzz repeats fresh_system torch_suite)

has() { declare -F "$1" >/dev/null; }

# step FUNCTION, if there is one of that name
step() {
  has "$1" || return 0
  echo "== $1"
  local started=$SECONDS
  "$1"
  echo "== $1 passed in $((SECONDS - started)) s"
}

run_checks() {
  local check
  for check; do
    if [[ " ${checks[*]} ${rebuilds[*]} ${checks_on_request[*]} " != *" $check "* ]]; then
      echo "cmake/dev: unknown check \"$check\"; there are: ${checks[*]} ${rebuilds[*]} ${checks_on_request[*]}" >&2
      exit 2
    fi
  done
  if (($# == 0)); then
    checks+=("${rebuilds[@]}")
    run_all_checks true
  fi
  for check; do
    step "prepare_$check"
    step "check_$check"
  done
}

# Two installers must not run at once, so all that the checks need comes first.
install_everything() {
  need "${lint_packages[@]}" "${interface_packages[@]}" "${install_packages[@]}" "${launcher_packages[@]}" \
    "${framework_packages[@]}" "${hip_packages[@]}" "${tidy_packages[@]}" "${verbs_packages[@]}" "${wheel_packages[@]}" spin
  [[ ${checks[*]} != *"${rebuilds[*]}" ]] || need "${sanitizer_packages[@]}" "${arm_packages[@]}" "${rocm_header_packages[@]}"
  python_tools
  need_tools "${launcher_tools[@]}" keras wheel torch-oldest "cuda-$oldest_cuda"
  need_newest_torch
}

# aside FUNCTION. Its output and status wait in build/aside.
aside() (
  set +e
  (set -e && step "$1") &>"build/aside/$1.log" </dev/null
  echo $? >"build/aside/$1.part"
  mv "build/aside/$1".{part,status}
)

# take FUNCTION waits for one that was put aside, and ends as that did.
take() {
  has "$1" || return 0
  until [[ -e build/aside/$1.status ]]; do sleep 0.5; done
  cat "build/aside/$1.log"
  return "$(<"build/aside/$1.status")"
}

prepare_all() {
  local check
  aside install_everything
  chrt --idle --pid 0 $BASHPID
  for check in "${checks[@]}"; do
    (($(jobs -r | wc -l) < 2)) || wait -n
    if has "prepare_$check"; then aside "prepare_$check" & fi
  done
  wait
}

# run_all_checks COMMAND..., which goes first. Tests leave the cores idle much of the time, so all that only computes
# goes on beside them, at idle priority.
run_all_checks() {
  need "${test_packages[@]}"
  rm -rf build/aside
  mkdir -p build/aside
  set -m  # for a process group that can be ended
  prepare_all &
  set +m
  # shellcheck disable=SC2064  # $! changes
  trap "kill -- -$! 2>/dev/null || true" EXIT
  "$@"
  take install_everything
  local check
  for check in "${checks[@]}"; do
    take "prepare_$check"
    step "check_$check"
  done
  echo "All checks passed in $SECONDS s."
}

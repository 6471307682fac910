# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: the long searches for a flaw in a schedule, in the agreement, in a join, or in the timing of a call.

# Catch2 2 ends with status 0 if no test has the name that it was given. Its summary has the second form for tests that
# check only inside their ranks, where they cannot use its assertions.
some_passed() { awk '{ print } /^All tests passed|^test cases: .* passed$/ { passed = 1 } END { exit !passed }'; }

# The schedule checker on thousands of ranks. It needs about 4 GiB.
prepare_schedules() {
  need "${test_packages[@]}"
  build default-strict call-tests
  build/default/bin/call-tests '[exhaustive]' | some_passed
}

# verify_model MODEL ERRORS -DNAME=VALUE... searches all its states, and expects so many errors.
verify_model() (
  mkdir -p build/model
  cd build/model || return
  spin -a "${@:3}" "../../tests/model/$1.pml"
  gcc -O1 -w -DSAFETY -DNOREDUCE -o pan pan.c
  ./pan -n -w24 -m100000 >report
  echo "$1 ${*:3}: $(grep -oP '\S+ states, stored' report), $(grep -oP 'errors: \d+' report)"
  if ! grep -q "errors: $2" report || grep -qE 'too small|out of memory' report; then
    refuse "$(<report)"
  fi
)

prepare_model() {
  need spin gcc
  verify_model agreement 0 -DFLAW=0 -DRANKS=3 -DDEATHS=2 -DSUSPICIONS=6
  verify_model agreement 0 -DFLAW=0 -DRANKS=3 -DDEATHS=1 -DSUSPICIONS=1 -DDELAYS
  verify_model agreement 0 -DFLAW=0 -DRANKS=4 -DDEATHS=2 -DSUSPICIONS=1
  verify_model agreement 0 -DFLAW=0 -DRANKS=4 -DDEATHS=1 -DSUSPICIONS=2
  local flaw
  for flaw in 1 2 3 4; do verify_model agreement 1 "-DFLAW=$flaw" -DRANKS=3 -DDEATHS=2 -DSUSPICIONS=6; done
  verify_model grow 0 -DFLAW=0 -DMEMBERS=3 -DNEWCOMERS=2 -DDEATHS=2
  for flaw in 1 2 3; do verify_model grow 1 "-DFLAW=$flaw" -DMEMBERS=3 -DNEWCOMERS=2 -DDEATHS=2; done
}

check_chaos() {
  need "${test_packages[@]}"
  build default-strict call-tests
  TEST_TRIALS=1000 TEST_LANES=4 build/default/bin/call-tests 'every trial of chaos*' | some_passed
}

# The tests whose ranks are processes, 20 times over on all cores and 20 times on one.
check_repeats() {
  prepare_launchers
  prepare_frameworks
  build default-strict
  repeat_tests "${TEST_ROUNDS:-20}"
  on_one_core repeat_tests "${TEST_ROUNDS:-20}"
}

# repeat_tests ROUNDS
repeat_tests() {
  local again=(--repeat "until-fail:$1" --parallel "$(nproc)")
  ctest --preset default "${again[@]}" --label-regex '^(processes|hosts|footprint|wide|wide_hosts|tools|examples|c)$'
  ctest --preset fabrics "${again[@]}" --label-regex '^fabrics_apart$'
  for _ in $(seq "$1"); do
    check_launchers
    check_frameworks
  done
}

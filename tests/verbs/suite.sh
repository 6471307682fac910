#!/bin/bash
# The tests on real verbs. It runs inside the guest of guest.sh, and goes on after a failure.
#
#   usage: suite.sh PROGRAMS sample|all [LIBRARIES]
#
# LIBRARIES is a folder with another UCX and libfabric than the system's.
set -uo pipefail
export PATH=$1:$PATH
extent=$2
[[ $# == 2 ]] || export LD_LIBRARY_PATH=$3 UCX_WARN_UNUSED_ENV_VARS=n
export UCX_TLS=rc FI_PROVIDER='verbs;ofi_rxm'
failures=0

# try [VARIABLE=VALUE...] COMMAND...
try() {
  local started=$SECONDS verdict=passed
  env "$@" >/run/output 2>&1 && ! grep -q 'No tests ran' /run/output || verdict=FAILED
  [[ $verdict == passed ]] || { cat /run/output && ((++failures)); }
  echo "$verdict in $((SECONDS - started)) s: $*"
}

# beside_mpi TRANSPORT ORDER MPI'S-TRANSPORT
beside_mpi() {
  local flags=(--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any)
  [[ $3 == ucx ]] || flags=(--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include 'verbs;ofi_rxm')
  try mpirun.openmpi --allow-run-as-root -n 2 --mca btl self --mca osc sm "${flags[@]}" verbs-beside-mpi "$1" "$2"
}

if [[ $extent == sample ]]; then
  export TEST_KILLS=4 TEST_MOST_RANKS=2
  tests='[each_library]~[slow]' mpi_orders=(mpi-first)
else
  export TEST_KILLS=50 TEST_MOST_RANKS=3
  tests='[each_library]' mpi_orders=(mpi-first rondo-first)
fi

for library in TEST_NETWORK=ucx 'TEST_NETWORK=ucx UCX_TLS=ud' TEST_NETWORK=ofi; do
  read -ra on <<<"$library"
  try "${on[@]}" verbs-tests "$tests"
  try "${on[@]}" number-tests 'ranks that are processes*'
  try "${on[@]}" job-tests 'survivors go on*'
  [[ $extent == all ]] || continue
  try "${on[@]}" job-tests 'aborts in the middle*'
  try "${on[@]}" job-tests 'a buffer is released*'
  try "${on[@]}" call-tests 'a recv of another length*'
done
try verbs-tests '[both_libraries]'
try verbs-tests '[rxm]'
try verbs-tests '[numa]'
for order in "${mpi_orders[@]}"; do
  beside_mpi ofi "$order" ucx
  beside_mpi ucx "$order" ofi
done
exit $((failures != 0))

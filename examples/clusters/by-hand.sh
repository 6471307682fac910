#!/bin/bash
# Two machines with no launcher. On each, with the same secret:
#
#   RONDO_SECRET=... ./by-hand.sh 0 node0 [PROGRAM ARGUMENTS...]   # on node0
#   RONDO_SECRET=... ./by-hand.sh 1 node0 [PROGRAM ARGUMENTS...]   # on the other
set -eu
: "${RONDO_SECRET:?give both machines the same one}"
node=${1:?which machine is this, 0 or 1} first=${2:?the name or address of machine 0}
shift 2
exec rondo-run -n "${RANKS_PER_NODE:-2}" --nnodes 2 --node-rank "$node" --rendezvous "$first:29400" "${@:-rondo-doctor}"

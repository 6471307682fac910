#!/bin/bash
# As by-hand.sh, in the image of Dockerfile.rocm on two AMD servers. For NVIDIA, use Dockerfile.cuda, and --gpus all in
# place of the devices and the group. rondo needs no --ipc or --shm-size.
set -eu
: "${RONDO_SECRET:?give both machines the same one}"
node=${1:?which machine is this, 0 or 1} first=${2:?the name or address of machine 0}
shift 2
exec docker run --rm --network host --device /dev/kfd --device /dev/dri --group-add video --env RONDO_SECRET rondo:rocm \
  rondo-run -n "${RANKS_PER_NODE:-2}" --nnodes 2 --node-rank "$node" --rendezvous "$first:29400" "${@:-rondo-doctor}"

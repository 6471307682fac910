#!/bin/busybox sh
# shellcheck shell=dash
# The first process of guest.sh's guest. It takes the host's files for its own, makes the adapter, and runs /command.
/bin/busybox --install -s /bin
while read -r module; do insmod "/modules/$module" 2>/dev/null; done </module-order
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mkdir /host/dev/shm
ln -s /proc/self/fd /host/dev/fd
for writable in dev/shm run; do mount -t tmpfs tmpfs "/host/$writable"; done
mount -o bind /host/dev/null /host/proc/kallsyms  # which libfabric would search in every process
cp /command /host/run/
hostname guest

export PATH=/usr/sbin:/usr/bin HOME=/run TMPDIR=/run
# The libraries' own tools need these two as well.
export UCX_UD_VERBS_ETH_DGID_CHECK=n  # or UCX 1.13 drops every IPv4 datagram from Soft-RoCE
export FI_UNIVERSE_SIZE=8             # or ofi_rxm asks for a longer completion queue than Soft-RoCE has
# shellcheck disable=SC2016  # for the inner shell
exec /bin/switch_root /host /bin/bash -c '
  ulimit -l unlimited
  ip link set lo up
  ip link add link0 up mtu 4200 type dummy
  ip address add 10.9.0.1/24 dev link0
  rdma link add roce0 type rxe netdev link0
  chmod 666 /dev/infiniband/*
  bash /run/command
  printf "\nThe command has ended with status %d.\n" $?
  echo o >/proc/sysrq-trigger
  while :; do :; done'

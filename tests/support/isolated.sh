#!/bin/sh
# Runs a command with only a loopback interface, and with a /dev/shm of its own: libfabric leaves files there.
# It hides the kernel's symbols, too. libfabric's verbs provider searches them for GPU support in every process, even
# when another provider is asked for, and that takes longer than most tests.
set -eu
PATH=$PATH:/usr/sbin:/sbin
[ "$(id -u)" = 0 ] && as_root= || as_root=--map-root-user
# shellcheck disable=SC2016  # for the inner shell
exec unshare ${as_root:+"$as_root"} --net --mount --ipc sh -ec '
  ip link set lo up
  mount -t tmpfs tmpfs /dev/shm
  [ ! -e /proc/kallsyms ] || mount --bind /dev/null /proc/kallsyms
  exec "$@"' sh "$@"

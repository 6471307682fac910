#!/bin/sh
# Runs a command with only a loopback interface, and with a /dev/shm of its own: libfabric leaves files there.
set -eu
PATH=$PATH:/usr/sbin:/sbin
[ "$(id -u)" = 0 ] && as_root= || as_root=--map-root-user
# shellcheck disable=SC2016  # for the inner shell
exec unshare ${as_root:+"$as_root"} --net --mount --ipc \
  sh -c 'ip link set lo up && mount -t tmpfs tmpfs /dev/shm && exec "$@"' sh "$@"

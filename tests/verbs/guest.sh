#!/bin/bash
# Runs a command as root in a throw-away QEMU guest that has Soft-RoCE, and ends with its status.
#
#   usage: guest.sh FOLDER SECONDS COMMAND...
#
# The guest is emulated in software, so it needs no privilege here. It has no network device, and sees this machine's
# files read-only. It has two processors, each on a NUMA node of its own, and the adapter roce0 on a dummy link.
# FOLDER keeps Debian's kernel, which is unpacked there and never installed. The guest is stopped after SECONDS.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
folder=$(realpath -m "$1") seconds=$2
here=$(dirname "$(realpath "$0")")

fetch_kernel() (
  mkdir -p "$folder/unpacked" && cd "$folder/unpacked"
  apt-get -qq -o APT::Sandbox::User="$(id -un)" download busybox-static \
    "$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')"
  for package in *.deb; do dpkg --extract "$package" .; done
  release=$(basename lib/modules/*)
  depmod --basedir . "$release"

  mkdir -p ram/{bin,modules,host}
  cp bin/busybox ram/bin/
  modprobe --dirname "$PWD" --set-version "$release" --show-depends --all \
    virtio_pci 9pnet_virtio 9p dummy crc32_generic crc32c_generic rdma_rxe rdma_ucm |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
    cp "$module" ram/modules/
    basename "$module"
  done >ram/module-order
  mv ram "$folder/"
  mv boot/vmlinuz-* "$folder/vmlinuz"
  rm -rf "$folder/unpacked"
)

[[ -e $folder/vmlinuz ]] || { rm -rf "${folder:?}"/{ram,unpacked} && fetch_kernel; }
run=$(mktemp -d "$folder/run.XXXXXX")
trap 'rm -rf "$run"' EXIT
cp -r "$folder/ram" "$run/"
cp "$here/guest_init.sh" "$run/ram/init"
printf 'cd %q && %s\n' "$PWD" "$(printf '%q ' "${@:3}")" >"$run/ram/command"
(cd "$run/ram" && find . | cpio --create --format newc --quiet) >"$run/initrd"

nodes=()
for node in 0 1; do
  nodes+=(-object "memory-backend-ram,id=ram$node,size=2G" -numa "node,nodeid=$node,cpus=$node,memdev=ram$node")
done
# Emulating wide vectors is slower than doing without them.
timeout --foreground --kill-after 5 "$seconds" qemu-system-x86_64 -accel tcg -cpu Nehalem,l3-cache=off -smp sockets=2 \
  -m 4G "${nodes[@]}" -nic none -display none -monitor none -serial stdio -no-reboot \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -kernel "$folder/vmlinuz" -initrd "$run/initrd" \
  -append 'console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 cryptomgr.notests' </dev/null | tee "$run/console" ||
  { echo "The guest has failed, or was stopped after $seconds s." >&2 && exit 1; }
grep -q '^The command has ended with status 0' "$run/console"

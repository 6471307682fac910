# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: each way in which rondo reaches a user.

install_packages=(git pkgconf dpkg-dev file)

# sums_up LAUNCHER PROGRAM
sums_up() {
  local output
  output=$("$1" -n 3 "$2")
  [[ $output == $'the sum is 6\nthe sum is 6\nthe sum is 6' ]] || refuse "$2 printed: $output"
}

# consume FOLDER CMAKE-OPTIONS...
consume() {
  rm -rf "$1"
  cmake -S tests/consumer -B "$1" -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "${@:2}" >/dev/null
  with_quick_malloc cmake --build "$1" --target consumer
}

# Each kind of installation is moved to the same place in turn, so the cache spares the compiler if its headers are the same.
check_package() {
  need "${test_packages[@]}" "${install_packages[@]}"
  default_tree all
  local here=$PWD/build/package way flags
  local prefix=$here/prefix run=$here/prefix/bin/rondo-run
  rm -rf "$here"
  cmake --install build/default --prefix "$here/installed" >/dev/null
  cpack --config build/default/CPackConfig.cmake -B "$here/packed"
  tar -xf "$here"/packed/rondo-*.tar.gz -C "$here"
  dpkg-deb --extract "$here"/packed/rondo_*.deb "$here/deb"
  dpkg-deb --field "$here"/packed/rondo_*.deb Depends | grep -F libstdc++6
  for way in "$here/installed" "$here"/rondo-*-linux-* "$here/deb/usr"; do
    rm -rf "$prefix"
    mv "$way" "$prefix"
    consume "$here/found" -DCMAKE_PREFIX_PATH="$prefix"
    sums_up "$run" "$here/found/consumer"
    "$run" -n 2 "$prefix/bin/rondo-bench" broadcast -e 1K >/dev/null
  done
  with_quick_malloc cmake --build "$here/found" --parallel "$jobs" --target equipped
  sums_up "$run" "$here/found/equipped"

  consume "$here/fetched" -DRONDO_URL="file://$PWD" -DRONDO_COMMIT="$(git rev-parse HEAD)"
  sums_up "$run" "$here/fetched/consumer"

  local -x PKG_CONFIG_PATH=$prefix/share/pkgconfig:$prefix/lib/pkgconfig
  read -ra flags < <(pkg-config --cflags --libs rondo)
  with_quick_malloc g++ -std=c++20 tests/consumer/main.cpp "${flags[@]}" -o "$here/configured"
  sums_up "$run" "$here/configured"
  read -ra flags < <(pkg-config --cflags --libs rondo-c)
  gcc examples/c/by_id.c "${flags[@]}" -Wl,-rpath,"$prefix/lib" -o "$here/by-id"
  "$here/by-id" | grep -c 'has the sum 6' | grep -x 3

  with_quick_malloc g++ -std=c++20 -O2 -Iinclude tests/consumer/main.cpp -pthread -o "$here/bare"
  sums_up "$run" "$here/bare"
}

# inside TREE USER SCRIPT. pivot_root, since a process under chroot cannot make user namespaces.
inside() {
  # shellcheck disable=SC2016  # for the inner shell
  unshare --mount --pid --fork --kill-child bash -ec '
    mount --bind "$1" "$1"; cd "$1"; mount -t proc proc proc; mount --rbind /dev dev; mount --rbind /sys sys
    pivot_root . mnt; umount --lazy /mnt
    runuser --login "$2" --command "$3"' inside "$@"
}

# The README's two commands on a minimal Debian 12, as root and then as another user. Then the .deb, on that system.
check_fresh_system() {
  ((EUID == 0)) || refuse "this check runs debootstrap, so it needs root"
  need debootstrap git
  local tree=$PWD/build/fresh-system mirror user
  # shellcheck disable=SC2016  # apt's own syntax
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Codename: bookworm' | sed -n 1p)
  rm -rf "$tree"
  debootstrap --variant=minbase bookworm "$tree" ${mirror:+"$mirror"} >/dev/null
  apt-config dump Acquire::http >"$tree/etc/apt/apt.conf.d/proxy"
  inside "$tree" root 'useradd --create-home stranger'
  # Both work in one folder, and the second is given the first's compiler cache.
  for user in root stranger; do
    git archive HEAD | inside "$tree" root "rm -rf /srv/rondo && mkdir /srv/rondo && tar -xC /srv/rondo &&
      chown -R $user /srv/rondo"
    inside "$tree" $user 'cd /srv/rondo && cmake/dev demo && cmake/dev test'
    [[ $user != root ]] || inside "$tree" root 'mv .cache ~stranger && chown -R stranger ~stranger'
  done
  inside "$tree" root 'cd /srv/rondo && apt-get install -y -qq dpkg-dev file >/dev/null &&
    cpack -G DEB --config build/default/CPackConfig.cmake -B build && dpkg --install build/rondo_*.deb'
  inside "$tree" stranger 'g++ -std=c++20 -O2 /srv/rondo/tests/consumer/main.cpp -pthread && rondo-run -n 3 ./a.out'
}

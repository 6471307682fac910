# shellcheck shell=bash disable=SC2154  # the package lists and $jobs come from setup.sh
# For cmake/dev: each way in which rondo reaches a user.

install_packages=(git pkgconf dpkg-dev file)

# sums_up LAUNCHER PROGRAM
sums_up() {
  local output
  output=$("$1" -n 3 "$2")
  [[ $output == $'the sum is 6\nthe sum is 6\nthe sum is 6' ]] || refuse "$2 printed: $output"
}

# consume FOLDER CMAKE-OPTIONS... builds the outside project's program that links to rondo::compiled.
consume() {
  rm -rf "$1"
  cmake -S tests/consumer -B "$1" -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "${@:2}" >/dev/null
  cmake --build "$1" --target with-api
}

installations=(installed tarball deb)

# Each kind of installation is moved to the same place in turn, so ccache compiles once if their files are the same.
prepare_package() {
  need "${test_packages[@]}" "${install_packages[@]}"
  build default-strict
  local here way flags
  here=$(mktemp -d)  # outside the checkout; check_package removes it
  echo "$here" >build/package.path
  local prefix=$here/prefix
  mkdir "$here/programs"
  locked default cmake --install build/default --prefix "$here/installed" >/dev/null
  locked default cpack --config build/default/CPackConfig.cmake -B "$here/packed"
  tar -xf "$here"/packed/rondo-*.tar.gz -C "$here"
  mv "$here"/rondo-*-linux-* "$here/tarball"
  dpkg-deb --extract "$here"/packed/rondo_*.deb "$here/root"
  mv "$here/root/usr" "$here/deb"
  dpkg-deb --field "$here"/packed/rondo_*.deb Depends | grep -F libstdc++6
  for way in "${installations[@]}"; do
    rm -rf "$prefix"
    mv "$here/$way" "$prefix"
    consume "$here/found" -DCMAKE_PREFIX_PATH="$prefix"
    cp "$here/found/with-api" "$here/programs/$way"
    cp -a "$prefix" "$here/moved-$way"
  done
  cmake --build "$here/found" --parallel "$jobs" --target consumer equipped
  consume "$here/fetched" -DRONDO_URL="file://$PWD" -DRONDO_COMMIT="$(git rev-parse HEAD)"

  local -x PKG_CONFIG_PATH=$prefix/share/pkgconfig:$prefix/lib/pkgconfig
  read -ra flags < <(pkg-config --cflags --libs rondo)
  g++ -std=c++20 tests/consumer/{mixed,total,implementation}.cpp "${flags[@]}" -o "$here/programs/mixed"
  read -ra flags < <(pkg-config --cflags --libs rondo-c)
  gcc examples/c/by_id.c "${flags[@]}" -Wl,-rpath,"$prefix/lib" -o "$here/programs/by-id"
  g++ -std=c++20 -O3 -I"$prefix/include" tests/consumer/main.cpp -Werror -Wall -Wextra -Wpedantic -Wconversion -Wshadow \
    -Wsign-conversion -Weffc++ -Wuseless-cast -Wfloat-equal -Wswitch-enum -Wswitch-default -Wold-style-cast -Wcast-qual \
    -Wnull-dereference -pthread -o "$here/programs/bare"
}

check_package() {
  local here way bin program
  here=$(<build/package.path)
  for way in "${installations[@]}"; do
    bin=$here/moved-$way/bin
    sums_up "$bin/rondo-run" "$here/programs/$way"
    "$bin/rondo-run" -n 2 "$bin/rondo-bench" broadcast -e 1K >/dev/null
  done
  for program in found/{consumer,equipped} fetched/with-api programs/{mixed,bare}; do
    sums_up "$here/prefix/bin/rondo-run" "$here/$program"
  done
  "$here/programs/by-id" | grep -c 'has the sum 6' | grep -x 3
  rm -r "$here"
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

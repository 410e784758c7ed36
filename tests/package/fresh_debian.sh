#!/usr/bin/env bash
# Proves the README's two commands on a minimal Debian 12 without CUDA, from a clone of the last commit. Then installs
# that build, and any .deb in build/packages, and uses each. It needs root, debootstrap and 6 GB: fresh_debian.sh FOLDER
# If $CCACHE_DIR is set, the build shares that cache.
set -euo pipefail
checkout=$(realpath "$(dirname "$0")/../..")
mkdir -p "${1:?name a folder for the new system}"
tree=$(realpath "$1")

[[ -e $tree/etc/debian_version ]] || debootstrap --variant=minbase bookworm "$tree"
# debootstrap leaves this to an installer. Without it, every mpirun waits for a name server.
echo "127.0.0.1 localhost $(hostname)" >"$tree/etc/hosts"
rm -rf "$tree/shardwright" "$tree/packages"
git clone --quiet "file://$checkout" "$tree/shardwright"
mkdir -p "$tree/packages" "$tree/root/.cache/ccache"
find "$checkout/build/packages" -name '*.deb' -exec cp {} "$tree/packages" ';' 2>/dev/null || true

inside() {
  cd /shardwright
  if command -v nvcc || [[ -e /usr/local/cuda ]]; then exit 1; fi
  # The package comes first, so that nothing which the build installs can hide a missing dependency.
  for package in /packages/*.deb; do
    [[ -e $package ]] || continue
    apt-get update -qq
    # With what it recommends, as apt does by default, but without all that those recommend in turn.
    IFS=', ' read -ra recommended <<<"$(dpkg-deb --field "$package" Recommends)"
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package" "${recommended[@]}" >/dev/null
    shardwright convert examples/tiny-llama /tmp/converted --layout tp=2 --verify --force
    shardwright validate /tmp/converted --save-as fsdp=2 --load-as tp=2
    shardwright-gui /tmp/converted --screenshot /tmp/window.png
    apt-get purge -y -qq --autoremove shardwright "${recommended[@]}" >/dev/null
  done
  ./run
  ./run test
  tests/package/check.sh build
}

enter() {
  mount -t proc proc "$tree/proc"
  mount --rbind /dev "$tree/dev"
  mount --rbind /sys "$tree/sys"
  if [[ -n ${CCACHE_DIR:-} ]]; then mount --bind "$CCACHE_DIR" "$tree/root/.cache/ccache"; fi
  exec env -i HOME=/root LANG=C.UTF-8 "CI=${CI:-}" PATH=/usr/sbin:/usr/bin:/sbin:/bin \
    chroot "$tree" bash -euo pipefail -c "$(declare -f inside); inside"
}

# The mounts are private to this namespace, and go with it.
tree=$tree unshare --mount bash -euo pipefail -c "$(declare -f enter inside); enter"
echo "Shardwright builds, passes its tests and installs on a minimal Debian 12."

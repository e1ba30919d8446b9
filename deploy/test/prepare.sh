#!/usr/bin/env bash
# Puts into DIR what the slow deployment tests need: Kubernetes's programs in tools/, and each image of the
# Dockerfile, built on a bootstrapped Debian with this machine's Rust, as images/NAME/{root,image.json}.
# Needs root on Debian 12, with buildah, debootstrap and micromamba.
set -euo pipefail
dir=$(realpath -m "${1:?usage: prepare.sh DIR}")
cd "$(dirname "$0")/../.."
((EUID == 0)) || { echo "building and running the images needs root" >&2 && exit 1; }
mkdir -p "$dir/tmp"

if [[ ! -e $dir/tools/installed ]]; then
  rm -rf "$dir/tools"
  micromamba create -q -y -p "$dir/tools" -c conda-forge \
    kubernetes-server kubernetes-client kubernetes-helm etcd docker-compose
  touch "$dir/tools/installed"
fi

# buildah keeps the Dockerfile's cache mount under TMPDIR.
buildah() { TMPDIR=$dir/tmp command buildah --root "$dir/storage" --runroot "$dir/run" --storage-driver vfs "$@"; }

if ! buildah inspect --type image base &>/dev/null; then
  buildah rm --all >/dev/null
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  # The base gets its packages where this machine does, and trusts whom it trusts.
  # shellcheck disable=SC2016
  archives() { apt-get indextargets --format 'deb $(REPO_URI) $(RELEASE) main' "Label: $1" | sort -u; }
  debootstrap --variant=minbase bookworm "$root" "$(archives Debian | awk '{ print $2; exit }')" >"$dir/debootstrap.log"
  { archives Debian && archives Debian-Security; } >"$root/etc/apt/sources.list"
  cp -r /usr/local/share/ca-certificates "$root/usr/local/share/"
  rm -f "$root"/var/cache/apt/archives/*.deb
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" base
fi

container=$(buildah from --pull-never base)
buildah copy --quiet "$container" "$(rustc --print sysroot)" /usr/local
buildah commit --quiet --rm "$container" rust

for target in server client; do
  buildah build --isolation chroot --pull-never --layers --build-arg BASE=localhost/base \
    --build-arg RUST=localhost/rust --file deploy/Dockerfile --target $target --tag $target .
  rm -rf "$dir/images/$target"
  mkdir -p "$dir/images/$target"
  container=$(buildah from --pull-never $target)
  cp -a "$(buildah mount "$container")" "$dir/images/$target/root"
  buildah rm "$container" >/dev/null
  buildah inspect --type image $target >"$dir/images/$target/image.json"
done
# Each layer is a whole copy under this driver.
buildah rm --all >/dev/null
buildah rmi server client rust >/dev/null
buildah rmi --prune >/dev/null

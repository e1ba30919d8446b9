#!/usr/bin/env bash
# Makes a Debian 12 package in a folder, of a built binary and preload library, and prints its path.
set -euo pipefail
usage="usage: package.sh BINARY LIBRARY FOLDER"
binary=${1:?$usage} library=${2:?$usage} folder=${3:?$usage}
repository=$(dirname "$0")/..
read -r _ version _ < <("$binary" --version)

umask 022
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
# GNU's strip would break an optimised binary.
install -Ds --strip-program=llvm-strip-22 "$binary" "$root/usr/bin/phasemill"
install -Dsm644 "$library" "$root/usr/lib/libphasemill_preload.so"
install -Dm644 "$repository/LICENSE" "$root/usr/share/doc/phasemill/copyright"
cp -r "$repository"/{README.md,CHANGELOG.md,docs} "$root/usr/share/doc/phasemill"
for place in bash:bash-completion/completions/phasemill zsh:zsh/vendor-completions/_phasemill \
  fish:fish/vendor_completions.d/phasemill.fish; do
  "$binary" completions "${place%:*}" | install -Dm644 /dev/stdin "$root/usr/share/${place#*:}"
done

# A worker needs only what it depends on. clang compiles sources, and local mode starts Postgres.
install -Dm644 /dev/stdin "$root/DEBIAN/control" <<CONTROL
Package: phasemill
Version: $version
Architecture: amd64
Maintainer: The Phasemill project
Section: devel
Priority: optional
Depends: libc6 (>= 2.36), libgcc-s1, libstdc++6 (>= 12), libzstd1, zlib1g
Recommends: clang-22, llvm-22, postgresql
Suggests: csmith, libcsmith-dev, rabbitmq-server
Description: evaluates LLVM pass orders in bulk
CONTROL
mkdir -p "$folder"
dpkg-deb --root-owner-group -Zzstd --build "$root" "$folder/phasemill_${version}_amd64.deb" >&2
echo "$folder/phasemill_${version}_amd64.deb"

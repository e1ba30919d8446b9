#!/usr/bin/env bash
# Copies a built binary, with its code laid out by BOLT for what engines spend their time on. Most of that code is
# LLVM's, which comes already compiled, so no compiler's profile could reach it.
# Needs the packages bolt-22, libbolt-22-dev, llvm-22 and clang-22, and 4 GiB of memory.
set -euo pipefail
usage="usage: optimise.sh BINARY COPY"
binary=$(realpath "${1:?$usage}") copy=${2:?$usage}
# BOLT looks for its runtime library beside the path that it is called by.
PATH=$(llvm-config-22 --bindir):$PATH
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

bolt() { llvm-bolt "$binary" "$@" &>"$scratch/log" || { cat "$scratch/log" >&2 && exit 1; }; }
exercise() { "$1" exercise "$scratch"/*.bc; }

echo "optimising $1, which takes a few minutes" >&2
# These sources are the project's own, and a builder of images may lack Landlock.
for source in "$(dirname "$0")"/../corpus/programs/*.c; do
  PHASEMILL_TRUST_SOURCES=1 "$binary" eval "$source" --observe ir-count --emit bc -o "$scratch/${source##*/}.bc" >/dev/null
done
exercise "$binary" >"$scratch/expected" &

# Counting in all functions at once would take 15 GiB, so it is done in thirds, and not in Rust code other than the
# engine's or in other targets' code generators. BOLT adds a number to the name of a local function.
llvm-nm --defined-only --numeric-sort "$binary" |
  awk '$2 ~ /[tTwW]/ && ($3 !~ /^_R|AArch64|RISCV|WebAssembly/ || $3 ~ /phasemill_engine/) { print $3 }' |
  split --number=r/3 --filter='sed "p; s|$|/1|" >"$FILE"' - "$scratch/part-"
for part in "$scratch"/part-*; do
  bolt -instrument -funcs-file-no-regex="$part" -instrumentation-file="$part.counts" \
    -instrumentation-binpath="$part.counting" -o "$part.counting"
  wait $!
  exercise "$part.counting" >/dev/null &
done
wait $!
merge-fdata "$scratch"/*.counts >"$scratch/profile"
bolt -data="$scratch/profile" -o "$scratch/optimised" -lite -reorder-blocks=ext-tsp -reorder-functions=cdsort \
  -split-functions -split-all-cold -split-eh -inline-small-functions -icp=calls -plt=hot

# GNU's strip would break it.
llvm-strip "$scratch/optimised"
exercise "$scratch/optimised" | diff "$scratch/expected" - >&2 ||
  { echo "the optimised binary gives other results, so it is not kept" >&2 && exit 1; }
install -D "$scratch/optimised" "$copy.part"
mv "$copy.part" "$copy"

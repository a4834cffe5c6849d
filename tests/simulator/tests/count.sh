#!/usr/bin/env bash
# Counts a program on 1 GiB, which only a sample can do in no time: count.sh PROGRAM
set -euo pipefail
program=$(mktemp)
trap 'rm "$program"' EXIT
type='tensor<268435456xf32>'
cat >"$program" <<END
func.func @main(%x: $type) -> $type {
  %0 = stablehlo.add %x, %x : $type
  %1 = stablehlo.multiply %0, %x : $type
  return %1 : $type
}
END
for platform in cuda hip; do
  said=$("$1" "$program" --platform $platform)
  echo "$said"
  # Two flops for each element, and 2^25 sectors for each GiB.
  [[ $(awk '/^kernel[0-9]/ { flops += $7; written += $10 } END { print flops, written }' <<<"$said") == "536870912 33554432" ]]
  grep -q '1 host waits, of which 1 for the end of the call' <<<"$said"
done

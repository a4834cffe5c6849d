#!/usr/bin/env bash
# What the command does with the files that it reads and writes: files.sh TESSERA [with-mpi]
set -euo pipefail
# shellcheck source=tests/cli/common.sh
source "$(dirname "$0")/common.sh"

# vector NAME ELEMENTS: writes NAME.npy, of three f32.
vector() {
  echo "func.func @main() -> tensor<3xf32> { %0 = stablehlo.constant dense<[$2]> : tensor<3xf32>
        return %0 : tensor<3xf32> }" >"$1.mlir"
  "$tessera" run "$1.mlir" --output-dir made >/dev/null
  mv made/0.npy "$1.npy"
}

# archive FILE MEMBER=VECTOR...: in that order.
archive() {
  local members=()
  for pair in "${@:2}"; do
    cp "${pair#*=}.npy" "${pair%=*}.npy"
    members+=("${pair%=*}.npy")
  done
  python3 -m zipfile -c "$1" "${members[@]}"
}

vector masked '1.0, 2.0, -1.0e9'
vector wrong '500.0, -7.0, -1.0e9'
vector close '1.00001, 2.0, -1.00001e9'
vector infinite '1.0, 2.0, 0xFF800000'
says 1 'has 1 at [0], not 500' run masked.mlir --expect wrong.npy
says 1 'not -inf' run masked.mlir --expect infinite.npy
says 0 'bytes moved' run masked.mlir --expect close.npy

# Members of an archive go by name.
vector nine '9.0, 9.0, 9.0'
vector four '4.0, 4.0, 4.0'
vector one '1.0, 1.0, 1.0'
echo 'func.func @main(%a: tensor<3xf32>, %b: tensor<3xf32>, %c: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.subtract %a, %c : tensor<3xf32>
  %1 = stablehlo.divide %0, %b : tensor<3xf32>
  %2 = stablehlo.multiply %1, %1 : tensor<3xf32>
  return %2 : tensor<3xf32> }' >three.mlir
archive saved.NPZ u=nine v=four w=one
archive keyword.npz c=one arr_0=nine arr_1=four
archive named.npz parameter2=one parameter1=four arr_0=nine
for inputs in saved.NPZ keyword.npz named.npz; do says 0 'bytes moved' run three.mlir --input "$inputs" --expect four.npy; done
sed 's/%a: tensor<3xf32>/& loc("a")/; s/%c: tensor<3xf32>/& loc("c")/' three.mlir >exported.mlir
for inputs in keyword.npz named.npz; do says 0 'bytes moved' run exported.mlir --input "$inputs" --expect four.npy; done
archive mixed.npz c=one b=four arr_0=nine
says 1 'ambiguous' run three.mlir --input mixed.npz
archive twice.npz parameter0=one b=four arr_0=nine
says 1 'are both for argument 0' run three.mlir --input twice.npz

# No output replaces an input.
echo '{"platform": "host", "processor": "x86-64"}' >MACHINE.JSON
echo 'flops=1e12' >costs
says 0 'x86-64' inspect one.mlir --target MACHINE.JSON
says 2 'cannot overwrite' compile one.mlir --target MACHINE.JSON -o MACHINE.JSON
says 2 'cannot overwrite' compile one.mlir --option costs=@costs -o costs
ln -s saved.NPZ link.json
says 2 'reads saved.NPZ, so --trace cannot overwrite it' run three.mlir --input saved.NPZ --trace link.json
says 2 'cannot overwrite' bench one.mlir --trace one.mlir

# A folder holds the results of one run.
says 0 'bytes moved' run "$tests/programs/attention.mlir" --random-inputs --output-dir out --shards
touch out/notes.npy
says 0 'bytes moved' run one.mlir --output-dir out
test "$(echo out/*)" = 'out/0.npy out/notes.npy'
says 2 'so --output-dir cannot overwrite it' run one.mlir --expect out/0.npy --output-dir out

# What is replaced keeps its mode, and links and pipes are written through.
says 0 'wrote' compile one.mlir -o plain.tsr
install -m 600 /dev/null private.tsr
ln -s private.tsr link.tsr
says 0 'wrote' compile one.mlir -o link.tsr
test -L link.tsr -a "$(stat -c %a private.tsr)" = 600
cmp plain.tsr private.tsr
mkfifo pipe.tsr
timeout 20 cat pipe.tsr >piped.tsr &
says 0 'wrote' compile one.mlir -o pipe.tsr
wait $!
test -p pipe.tsr
cmp plain.tsr piped.tsr

ln -s /dev/full full.tsr
says 1 'No space left' compile one.mlir -o full.tsr
if "$tessera" inspect one.mlir >/dev/full 2>said; then false; fi
grep -q 'cannot write to standard output' said

# The processes of a cluster must be given the same arrays, though not the same files.
if [[ -n ${2-} ]]; then
  cp nine.npy copy.npy
  # shellcheck disable=SC2016
  on_two() { "$tests/../scripts/mpirun" -np 2 bash -c 'exec "$0" run three.mlir --input "${@:$OMPI_COMM_WORLD_RANK + 1:1}" --input four.npy --input one.npy' "$tessera" "$@"; }
  on_two nine.npy copy.npy >said
  if on_two nine.npy one.npy >said 2>&1; then false; fi
  grep -q 'different arrays for argument 0' said
fi

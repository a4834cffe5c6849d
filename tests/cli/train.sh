#!/usr/bin/env bash
# Training that is killed during a save goes on, on another mesh, as if nothing had happened: train.sh TRAIN [with-mpi]
set -euo pipefail
train=$(realpath "$1")
top=$(realpath "$(dirname "$0")/../..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'echo "failed at line $LINENO"' ERR
cd "$work"

small=("$top/README.md" --layers 2 --width 64 --context 16 --batch 8 --report-every 1 --save-every 4 --rate 0.03)
exact=("${small[@]}" --dtype f32 --sample 0)
losses() { sed -n 's/^step \([0-9]*\) of .* loss \([0-9.]*\),.*/\1 \2/p'; }
refuses() { { "$train" "${@:2}" 2>&1 || true; } | grep -q -F -- "$1"; }

# agrees COUNT: the input has so many losses, and each is that of the same step in the unbroken run.
agrees() {
  losses | awk -v count="$1" 'NR == FNR { wanted[$1] = $2; next } { seen += ($2 - wanted[$1]) ^ 2 < 1e-7 } END { exit seen != count }' unbroken -
}

"$train" "${exact[@]}" --data 2 --model 2 --steps 16 | losses >unbroken
awk 'NR == 1 { first = $2 } END { exit !($2 < first - 1) }' unbroken

"$train" "${exact[@]}" --data 2 --model 2 --steps 4 --checkpoint state | agrees 4
# The system kills a process that writes past its limit on the size of a file: here, half of the way through a save.
status=0
(ulimit -c 0 -f $(($(stat -c %s state) / 2048)) && exec "$train" "${exact[@]}" --data 2 --model 2 --steps 16 --checkpoint state >killed) || status=$?
[[ $(kill -l $status) == XFSZ ]]
agrees 4 <killed
compgen -G 'state.*.partial' >/dev/null

"$train" "${exact[@]}" --data 4 --fsdp --steps 12 --checkpoint state | agrees 8
[[ $(echo state*) == state ]]
launcher=()
[[ ${2-} != with-mpi ]] || launcher=("$top/scripts/mpirun" -np 2)
"${launcher[@]}" "$train" "${exact[@]}" --data 2 --model 3 --fsdp --recompute --steps 15 --checkpoint state | agrees 3
"$train" "${exact[@]}" --steps 16 --checkpoint state | agrees 1

"$train" "${small[@]}" --model 2 --steps 20 --sample 30 --checkpoint state >mixed
losses <mixed | cat unbroken - | awk 'NR == 16 { before = $2 } END { exit !(NR == 20 && $2 < before + 0.5) }'
(($(sed '1,/^step 20 /d' mixed | wc -c) == 1 + 30 + 1))

refuses "was saved with '--layers 2 --width 64 --heads 4'" "${small[@]}" --heads 2 --checkpoint state
: >empty
refuses 'has 0 bytes' empty
refuses 'over the device_memory of 1000' "${small[@]}" --option device_memory=1000

#!/usr/bin/env bash
# The Llama example gives the same tokens however it splits up its work: llama.sh LLAMA TINY_LLAMA
set -euo pipefail
llama=$1
model=$(mktemp -d)
trap 'rm -rf "$model"' EXIT
trap 'echo "failed at line $LINENO"' ERR
"$2" "$model"
long=$(seq -s , 3 62)
short=5,80,7

# tokens SEQUENCE FLAGS...
tokens() { "$llama" "$model" --generate 9 "${@:2}" | sed -n "s/^$1 //p" | paste -s -d ,; }
refuses() { { "$llama" "$model" "${@:2}" 2>&1 || true; } | grep -q -F -- "$1"; }

# It crosses into a second page of the cache.
plain=$(tokens 0 --tokens "$long")
[[ $(tr , '\n' <<<"$plain" | sort -u | wc -l) -gt 3 ]]
[[ $(tokens 1 --tokens $short --tokens "$long" --chunk 7 --devices 2) == "$plain" ]]
[[ $(tokens 0 --tokens $short --tokens "$long" --devices 3) == "$(tokens 0 --tokens $short)" ]]
[[ $(tokens 0 --tokens "$long" --quantize 4 --devices 2) == "$plain" ]]
# Decoding agrees with a prefill of the same tokens.
[[ $(tokens 0 --tokens "$long,${plain%,*}") == "${plain##*,}",* ]]

[[ $(tokens 0 --tokens "$long" --temperature 5 --top-k 1) == "$plain" ]]
sampled=$(tokens 0 --tokens "$long" --temperature 5 --seed 1)
[[ $sampled == "$(tokens 0 --tokens "$long" --temperature 5 --seed 1 --devices 2)" ]]
[[ $sampled != "$(tokens 0 --tokens "$long" --temperature 5 --seed 2)" ]]

IFS=, read -r first second _ <<<"$plain"
echo "{\"eos_token_id\": [$second]}" >"$model/generation_config.json"
[[ $(tokens 0 --tokens "$long" --tokens $short --stop) == "$first,$second" ]]

refuses 'tokens from 0 to 89' --tokens 90
[[ $("$llama" --generate 1 --tokens "$long" "$model") == "0 $first" ]]

# with KEYS: adds them to the configuration, where the last of a name counts.
config=$(<"$model/config.json")
with() { echo "${config%\}}, $1}" >"$model/config.json"; }
with '"rope_scaling": {"type": "linear", "factor": 4}'
scaled=$(tokens 0 --tokens "$long")
with '"rope_parameters": {"rope_type": "default"}, "rope_scaling": {"type": "linear", "factor": 4}'
[[ $scaled != "$plain" && $(tokens 0 --tokens "$long") == "$scaled" ]]
with '"vocab_size": 100'
refuses 'embed_tokens.weight is bf16[90,64], but config.json needs floats of [100,64]' --tokens 95
with '"attention_bias": true'
refuses "no array 'model.layers.0.self_attn.q_proj.bias'" --tokens 1
with '"rms_norm_eps": -1'
refuses 'not finite' --tokens 1
truncate --size -1 "$model/model.safetensors"
refuses 'cut short' --tokens 1
echo '{"model_type": "gpt2"}' >"$model/config.json"
refuses "model_type 'gpt2'" --tokens 1

#!/usr/bin/env bash
# compare_with_cpu.sh SHARDWRIGHT: runs convert, merge, diff and stats on checkpoints that the real tools wrote, with
# --device cpu and with --device cuda, and compares the files and the reports. Ends with 77 if there is no GPU.
set -euo pipefail

program=$(realpath "$1")
root=$(realpath "$(dirname "$0")/../..")
corpus=$root/tests/fixtures/corpus
lora=$root/tests/fixtures/lora
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
failures=0

found=$("$program" devices --json)
if grep -Eq '"state": "(no-driver|old-driver|no-gpu)"' <<<"$found"; then
  echo "SKIP  $(grep -m 1 '"reason": "' <<<"$found" | cut -d '"' -f 4)"
  exit 77
fi

# same STATUS ARGUMENTS...: both devices end with STATUS, print the same, and leave the same bytes in ./out.
same() {
  local wanted=$1 device status
  shift
  for device in cpu cuda; do
    rm -rf "${scratch:?}/$device"
    mkdir "$scratch/$device"
    status=0
    (cd "$scratch/$device" && "$program" "$@" --quiet --device $device >stdout 2>stderr) || status=$?
    if ((status != wanted)); then
      echo "FAIL  ${*//$root\//}: status $status on $device"
      cat "$scratch/$device/stderr"
      failures=$((failures + 1))
      return
    fi
  done
  if diff --recursive "$scratch/cpu" "$scratch/cuda"; then
    echo "pass  ${*//$root\//}"
  else
    echo "FAIL  ${*//$root\//}"
    failures=$((failures + 1))
  fi
}

same 0 convert "$root/examples/tiny-llama" out --layout fsdp=2,tp=4 --verify
same 0 convert "$root/examples/tiny-llama" out --layout tp=2 --dtype bf16 --memory 64KiB --threads 2
same 0 convert "$corpus/dcp-fsdp2-tp/ckpt" out --layout fsdp=3 --dtype float8_e4m3fn --allow float8-unscaled
same 0 convert "$corpus/dcp-views/ckpt" out
same 0 convert "$corpus/torch-views/model.pt" out --to dcp
same 0 convert "$corpus/megatron-llama-tp2pp2/ckpt" out --layout tp=4
same 0 convert "$corpus/safetensors-fp8-blocks/ckpt" out --dtype bf16
for name in all-linear-bf16 conv2d dora gpt2-conv1d moe-fused; do
  same 0 merge "$lora/lora-$name/base" "$lora/lora-$name/adapter" out
done
same 0 merge "$lora/lora-plain/base" "$lora/lora-plain/adapter" out --dtype fp16
same 0 diff "$corpus/dcp-dtypes/ckpt" "$corpus/dcp-dtypes/ckpt"
same 0 diff "$lora/lora-plain/base" "$lora/lora-plain/merged" --left-adapter "$lora/lora-plain/adapter" --atol 1e-6
same 1 diff "$lora/lora-all-linear-bf16/base" "$lora/lora-all-linear-bf16/merged"
same 0 stats "$root/examples/tiny-llama" --by shard
same 1 stats "$corpus/dcp-dtypes/ckpt"

((failures == 0))

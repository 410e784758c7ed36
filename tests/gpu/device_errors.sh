#!/usr/bin/env bash
# device_errors.sh SHARDWRIGHT: what the command line says of machines that the simulated module plays, which
# $SHARDWRIGHT_CUDA_MODULE must name.
set -euo pipefail

program=$(realpath "$1")
examples=$(realpath "$(dirname "$0")/../../examples")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
failures=0

# says SETTING STATUS TEXT ARGUMENTS...: with SETTING in the environment, it ends with STATUS and prints TEXT.
says() {
  local setting=$1 wanted=$2 text=$3 said status=0
  shift 3
  said=$(env "$setting" "$program" "$@" 2>&1) || status=$?
  if ((status == wanted)) && [[ $said == *"$text"* && -z $(ls -A) ]]; then
    echo "pass  $setting $1: $text"
  else
    echo "FAIL  $setting $*: status $status, not $wanted; or no '$text'; or files were left: $(ls -A)"
    echo "$said"
    failures=$((failures + 1))
  fi
}

# lacks SETTING STATE TEXT: `devices` gives the reason, `--device cuda` fails with it, and `auto` works.
lacks() {
  says "$1" 0 "$3" devices
  says "$1" 0 "\"state\": \"$2\"" devices --json
  says "$1" 2 "$3" convert "$examples/tiny-llama" out --device cuda
  says "$1" 0 "Found no NaN" stats "$examples/tiny-llama" --device auto
}

lacks SHARDWRIGHT_CUDA_MODULE="$scratch/absent.so" no-module "The CUDA module was not loaded"
lacks SHARDWRIGHT_CUDA_MODULE=libm.so.6 no-module "is not the CUDA module"
lacks SIMULATED_DRIVER=0 no-driver "No CUDA driver is installed"
lacks SIMULATED_DRIVER=11080 old-driver "The driver runs CUDA 11.8"
lacks SIMULATED_GPUS=0 no-gpu "sees no GPU"
lacks SIMULATED_FAILURE=cudaGetDeviceCount failed "cudaGetDeviceCount failed"

says SIMULATED_GPUS=3 0 "cuda:2  Simulated GPU, sm_90" devices
says SIMULATED_GPUS=2 2 "There is no GPU 2" stats "$examples/tiny-llama" --device cuda:2
says SIMULATED_GPUS=2 2 "'cuda:x' is not a device" stats "$examples/tiny-llama" --device cuda:x
says SIMULATED_CAPABILITY=70 2 "GPU 1 (Simulated GPU) cannot be used" stats "$examples/tiny-llama" --device cuda:1
says SIMULATED_CAPABILITY=70 0 "Found no NaN" stats "$examples/tiny-llama" --device cuda

# These also show that each command does its work on the GPU.
for call in cudaLaunchKernel cudaMalloc cudaHostAlloc; do
  failing=(says "SIMULATED_FAILURE=$call" 2 "$call")
  "${failing[@]}" convert "$examples/tiny-llama" out --layout tp=4 --device cuda
  "${failing[@]}" merge "$examples/tiny-lora/base" "$examples/tiny-lora/adapter" out --device cuda
  "${failing[@]}" diff "$examples/tiny-lora/base" "$examples/tiny-lora/merged" --device cuda
  "${failing[@]}" stats "$examples/tiny-llama" --device cuda
done

((failures == 0))

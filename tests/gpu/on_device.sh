#!/usr/bin/env bash
# Does everything that needs a GPU, offline and within 8 minutes. It needs nvcc, CMake, a C++ compiler, and the folder
# that `./run gpu-kit` makes. Logs go to build-on-device/logs. It ends with 0 only if every step ran and passed.
#
#   on_device.sh --rehearse   the same steps on simulated GPUs, to check this script. Its timings mean nothing.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
root=$(realpath "$here/../..")
kit=$root/gpu-kit
build=$root/build-on-device
bin=$build/bin
deadline=470
results=()
is_complete=true
# shellcheck source=tests/gpu/kit/kit.sh
source "$here/kit/kit.sh"

give_up() {
  echo "$*" >&2
  exit 2
}

# step NAME SECONDS COMMAND...: runs it for that long at most, and notes the outcome. Status 77 means skipped.
step() {
  local name=$1 limit=$(($2 < deadline - SECONDS ? $2 : deadline - SECONDS)) start=$SECONDS status=124 outcome
  echo "== $name"
  if ((limit > 0)); then
    status=0
    timeout --kill-after 3 "$limit" "${@:3}" 2>&1 | tee "$build/logs/$name.log" | tail -n 40 || status=$?
  fi
  case $status in
    0) outcome=pass ;;
    77) outcome=SKIPPED ;;
    124 | 137) outcome="OUT OF TIME" ;;
    *) outcome=FAILED ;;
  esac
  ((status == 0)) || is_complete=false
  results+=("$(printf '%-14s %-12s %3d s' "$name" "$outcome" $((SECONDS - start)))")
}

sanitize() {
  if [[ $machine == simulated ]] || ! command -v compute-sanitizer >/dev/null; then
    step "$1" 5 bash -c 'echo "compute-sanitizer is not on the PATH, or has no real GPU"; exit 77'
  else
    step "$1" 100 compute-sanitizer --tool "$1" --error-exitcode 1 "$bin/shardwright-gpu-tests" cuda device/
  fi
}

case ${1:-} in
  "")
    machine=real
    targets=(gpu-bench)
    bench=("$bin/gpu-bench")
    export SHARDWRIGHT_CUDA_MODULE=$bin/libshardwright-cuda.so
    ;;
  --rehearse)
    machine=simulated
    targets=(gpu-bench-simulated)
    bench=(bash -c "'$bin/gpu-bench-simulated' 256KiB; ((\$? < 2)) && exit 77")
    export SHARDWRIGHT_CUDA_MODULE=$bin/libshardwright-cuda-simulated.so
    ;;
  *) give_up "The only option is --rehearse." ;;
esac

[[ -e $kit/fingerprint && $(<"$kit/fingerprint") == "$(kit_fingerprint "$root")" ]] ||
  give_up "$kit is missing, or is of other sources. Make it with ./run gpu-kit, on a machine that can build the project."
PATH=$PATH:/usr/local/cuda/bin
command -v nvcc >/dev/null || give_up "nvcc is not on the PATH."
# NCCL is too large to take along. Unless the system has it, it is often in the toolkit or in PyTorch's packages.
: "${NCCL_ROOT:=$(python3 -c 'import nvidia.nccl; print(*nvidia.nccl.__path__)' 2>/dev/null || true)}"
export NCCL_ROOT=${NCCL_ROOT:-$(dirname "$(realpath "$(command -v nvcc)")")/..}
export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$NCCL_ROOT/lib
chmod +x "$kit/bin/shardwright"
"$kit/bin/shardwright" --version || give_up "The kit needs C and C++ libraries as new as those that it was built with."

mkdir -p "$build/logs"
if command -v ninja >/dev/null; then export CMAKE_GENERATOR=Ninja; fi
step configure 60 cmake -S "$here/kit" -B "$build" -DCMAKE_BUILD_TYPE=Release "-DKIT=$kit"
step build 240 cmake --build "$build" --parallel "$(nproc)" --target shardwright-gpu-tests "${targets[@]}"
$is_complete || give_up "The build failed."

step devices 30 "$kit/bin/shardwright" devices
step spills 30 "$here/machine_code.sh" report "$build/gpu/kept" ptxas
step loads 30 "$here/machine_code.sh" loads "$build/gpu/kept"
step conformance 90 "$bin/shardwright-gpu-tests" cuda device/
step trainers 90 "$bin/shardwright-gpu-tests" cuda module/
step commands 120 "$here/compare_with_cpu.sh" "$kit/bin/shardwright"
step benchmarks 60 "${bench[@]}"
sanitize memcheck
sanitize initcheck

printf '\nOn %s GPUs, in %d s:\n' "$machine" "$SECONDS"
printf '%s\n' "${results[@]}" | tee "$build/logs/summary.log"
$is_complete

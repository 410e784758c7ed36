#!/usr/bin/env bash
# Reads what nvcc made of the kernels, from the files that the build kept in FOLDER.
#
#   machine_code.sh report FOLDER PTXAS   no kernel spills or has a stack frame, and none flushes subnormals
#   machine_code.sh loads FOLDER          the aligned paths move 16 bytes at a time; ends with 77 without nvdisasm
set -euo pipefail

folder=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "FAIL  $*"
  exit 1
}

check_report() {
  local ptx=$1 ptxas=$2 target kernels clean
  target=$(awk '$1 == ".target" { print $2 }' "$ptx")
  "$ptxas" --verbose --fmad false --gpu-name "$target" --output-file "$scratch/cubin" "$ptx" 2>"$scratch/report"
  kernels=$(grep -c 'Compiling entry function' "$scratch/report")
  clean=$(grep -c ' 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads' "$scratch/report")
  if ((clean != kernels)); then
    cat "$scratch/report"
    fail "$target: only $clean of $kernels kernels keep everything in registers"
  fi
  if grep -m 3 '\.ftz\.' "$ptx"; then fail "$target: subnormals are flushed to zero"; fi
  echo "pass  $target: no spills in $kernels kernels, with at most" \
    "$(grep -o 'Used [0-9]* registers' "$scratch/report" | sort -k 2 -n | tail -n 1 | cut -d ' ' -f 2-)"
}

check_loads() {
  local cubin=$1 wanted kernel instruction count
  nvdisasm --print-code "$cubin" >"$scratch/code"
  for wanted in {Copy,Cast,Round}:{LDG,STG} {Survey,Spread,Compare}:LDG; do
    kernel=${wanted%:*}Kernel instruction=${wanted#*:}
    count=$(awk -v kernel="$kernel" -v pattern="${instruction}[.]E[.A-Z]*[.]128" '
      /^\.text\./ { is_inside = index($0, kernel) && !index($0, "FoldKernel") }
      is_inside && $0 ~ pattern { ++count }
      END { print count + 0 }' "$scratch/code")
    ((count > 0)) || fail "${cubin##*/}: $kernel has no $instruction.E.128"
    echo "pass  ${cubin##*/}: $kernel has $count $instruction.E.128"
  done
}

case $1 in
  report) for ptx in "$folder"/*.ptx; do check_report "$ptx" "$3"; done ;;
  loads)
    if ! command -v nvdisasm >/dev/null; then
      echo "SKIP  nvdisasm is not on the PATH"
      exit 77
    fi
    for cubin in "$folder"/*.cubin; do check_loads "$cubin"; done
    ;;
  *) fail "the first argument is report or loads" ;;
esac

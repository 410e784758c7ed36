#!/usr/bin/env bash
# fuzz.sh BUILD_FOLDER SECONDS [TARGET...]: runs each target, or all, for so long, one on each core.
# Corpora grow from run to run in BUILD_FOLDER/fuzz/, where the logs and any findings are too.
set -euo pipefail
export fuzzer=$1/bin/shardwright-fuzz work=$1/fuzz seconds=$2
shift 2

fuzz_one() {
  mkdir -p "$work/$1"
  # Throwing is most of what a parser does here, and the sanitizer's record of each allocation makes that slow.
  if ASAN_OPTIONS=malloc_context_size=2:quarantine_size_mb=64 "$fuzzer" "--target=$1" "--seeds=$work/$1" "$work/$1" \
    "-max_total_time=$seconds" -timeout=20 -rss_limit_mb=2048 "-artifact_prefix=$work/$1-" 2>"$work/$1.log"; then
    echo "$1: $(grep '^Done' "$work/$1.log"), $(grep DONE "$work/$1.log" | grep -o 'cov: [0-9]*')"
  else
    echo "$1: FAILED, see $work/$1.log"
    return 1
  fi
}
export -f fuzz_one

# shellcheck disable=SC2016
if (($# > 0)); then printf '%s\n' "$@"; else "$fuzzer"; fi | xargs -n 1 -P "$(nproc)" bash -c 'fuzz_one "$1"' _

#!/usr/bin/env bash
# Stands in for Slurm's srun: starts the tasks of `srun -n COUNT PROGRAM [ARGS...]` as MPI ranks on this machine.
set -euo pipefail

if [[ ${1:-} != -n ]]; then
  echo "This stand-in takes only: srun -n COUNT PROGRAM [ARGS...]" >&2
  exit 2
fi
exec "$(dirname "$(realpath "$0")")/../../scenarios/on_ranks.sh" "${@:2}"

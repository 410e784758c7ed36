#!/usr/bin/env bash
# on_ranks.sh COUNT PROGRAM [ARGS...]: runs Open MPI ranks on this machine alone, however few cores it has.
set -euo pipefail

count=$1
shift
as_root=()
((EUID != 0)) || as_root=(--allow-run-as-root)
exec mpirun "${as_root[@]}" --oversubscribe --bind-to none --host "localhost:$count" -np "$count" \
  --mca mpi_yield_when_idle 1 --mca plm isolated --mca pml ob1 --mca btl self,vader \
  --mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0 "$@"

#!/usr/bin/env bash
# Stands in for Slurm's sbatch: runs the script here and now, and ends with its status.
[[ $1 != --wait ]] || shift
SLURM_JOB_ID=1 exec bash "$@"

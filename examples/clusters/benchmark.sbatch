#!/bin/bash
# Runs the benchmark suite on a cluster, and keeps the results in a folder named after the job. rondo's programs must be
# on the PATH, and the folder on a file system that all nodes see.
#
#   sbatch --nodes 8 --ntasks-per-node 32 benchmark.sbatch [LAST_SIZE [ITERATIONS]]
#SBATCH --job-name rondo-bench
#SBATCH --nodes 2
#SBATCH --ntasks-per-node 2
#SBATCH --time 60
set -euo pipefail
sweep=(-b 8 -e "${1:-128M}" -f 4 -n "${2:-20}")
mkdir "rondo-bench-$SLURM_JOB_ID"
cd "rondo-bench-$SLURM_JOB_ID"

# measure NAME ARGUMENTS...
measure() { srun --kill-on-bad-exit rondo-bench "${@:2}" -J "$1.json" --csv "$1.csv" | tee "$1.txt"; }

srun --kill-on-bad-exit rondo-doctor | tee doctor.txt
for collective in allreduce broadcast reduce reduce_scatter allgather alltoall barrier; do
  measure $collective $collective "${sweep[@]}"
done
for mode in alone fresh; do
  measure allreduce-$mode allreduce "${sweep[@]}" --mode $mode
done
measure resnet50 allreduce --replay resnet50 --batch 1 -w 1 -n "${2:-5}"
srun --kill-on-bad-exit rondo-bench tune "${sweep[@]}" --table tuning.txt | tee tune.txt
RONDO_TUNING=$PWD/tuning.txt measure allreduce-tuned allreduce "${sweep[@]}"

#!/bin/bash
# sbatch srun.sbatch [PROGRAM ARGUMENTS...]
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=10

# srun hands this to every rank. It is needed only if the nodes do not share your home directory.
RONDO_SECRET=$(head -c 24 /dev/urandom | base64)
export RONDO_SECRET

# --mpi=pmi2 and --mpi=pmix work too. In a container: sbatch srun.sbatch apptainer exec rondo.sif PROGRAM
srun --kill-on-bad-exit "${@:-rondo-doctor}"

#!/bin/bash
# sbatch mpirun.sbatch [PROGRAM ARGUMENTS...]
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=10

# Open MPI, MPICH and Intel MPI all take the hosts from Slurm. The program needs no MPI library.
# In a container: sbatch mpirun.sbatch apptainer exec rondo.sif PROGRAM
mpirun -n "$SLURM_NTASKS" "${@:-rondo-doctor}"

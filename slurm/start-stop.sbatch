#!/bin/bash
#SBATCH --job-name=start-stop
#SBATCH --nodes=2
#SBATCH --time=00:10:00
# Add your site's partition, account and GPUs, such as: #SBATCH --gpus-per-node=4

omnistat-lite start

# Any number of your own lines
srun sleep 2
srun sleep 3

omnistat-lite stop

# This also works later, on a login node, where it costs no node-hours.
omnistat-lite report --pdf "report-$SLURM_JOB_ID.pdf"

#!/bin/bash
#SBATCH --job-name=one-line
#SBATCH --nodes=2
#SBATCH --time=00:10:00
# Add your site's partition, account and GPUs, such as: #SBATCH --gpus-per-node=4

# Put your own application in place of `sleep 5`. The report lands in this job's output,
# and the PDF in omnistat-data/<job id>/.
omnistat-lite run -- srun sleep 5

#!/bin/bash
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#
# To see why the running job is hung or slow, which needs no variable: see docs/why.md.
#
# Each node runs gputrace.service. To trace the running job on all of them from the same moment:
#
#   export START=$((($(date +%s) + 15) * 1000))
#   srun --jobid=JOB --overlap --ntasks-per-node=1 sh -c 'dyno gputrace --wait --job-id "$SLURM_JOB_ID" \
#       --process-limit 8 --profile-start-time "$START" --log-file "$HOME/trace-$(hostname).json"'

# On a GPU this needs PyTorch 2.7 or later, and starts CUDA at `import torch`: see docs/safety.md.
export KINETO_USE_DAEMON=1
srun python train.py

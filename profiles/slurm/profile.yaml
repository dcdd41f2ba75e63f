# For `--workflow-profile slurm`; see docs/cluster.md.
# The account and the partitions are set in one place, the `cluster` section of your settings:
#
#   cluster: {account: mylab, cpu_partition: short, gpu_partition: gpu}
#
# Each rule works out its memory and time from its input.

executor: slurm
jobs: 100 # in the queue at once
cores: 8 # at most, of one job
local-cores: 2 # on the login node
retries: 2 # each with more memory and time, from the last checkpoint
latency-wait: 60 # for a shared file system
keep-going: true
slurm-requeue: true # after preemption or a node failure
slurm-jobname-prefix: boldlens # identifies the preempted jobs to requeue

# Without accounting, sacct would wait for ever. With it, squeue could miss a job's end.
__use_yte__: true
__definitions__:
  - import subprocess
  - has_accounting = "accounting_storage/slurmdbd" in subprocess.getoutput("scontrol show config")
slurm-status-command: '?"sacct" if has_accounting else "squeue"'
slurm-init-seconds-before-status-checks: 10

rerun-incomplete: true
nolock: true
scheduler: greedy
rerun-triggers: mtime # each output's path holds a hash of its code, settings and input
logger: boldlens # the plan, the progress and the answer; `verbose: true` shows all

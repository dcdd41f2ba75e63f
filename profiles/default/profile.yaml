# Used unless another workflow profile is named. Resources do not belong here: they would
# silently override those of `--profile`.

cores: all
# After a kill, the same command goes on. boldlens has a lock of its own, which dies with it.
rerun-incomplete: true
nolock: true
scheduler: greedy # three times as fast with a thousand jobs
rerun-triggers: mtime # each output's path holds a hash of its code, settings and input
logger: boldlens # the plan, the progress and the answer; `verbose: true` shows all

# A small simulated cohort with a rhythm planted in left prefrontal cortex. It needs no network.
# The rhythm is weak in some subjects, and those who have it also move more, as patients do.
# Its sizes suit a quick look, not real data: start your own study from docs/your-data.md.
study: demo
layout: simulated
label: Group
positive: planted
atlases: [glasser, tiles100, tiles200]
models: [ridge, fxpnet, tangent]
folds: 3

simulation:
  subjects: 120
  runs: [rfMRI_REST1_LR]
  frames: 256
  tr: 2.0
  effect: 0.9
  variability: 1.1
  motion: 1.2
  parcellations: {tiles100: 100, tiles200: 200}

windows: {length: 64}
training: {precision: float32, batch_size: 32}

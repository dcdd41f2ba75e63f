# The architecture comparison on ABIDE I: five models at fixed settings, and the ablations with
# the CNN. The sizes suit two CPU cores, and `sign_flips` is not in the paper.
# ABIDE and the Cole-Anticevic networks are for
# non-commercial use only.
study: architectures_abide
layout: abide
label: DX_GROUP
positive: 1 # autism
atlases: [cc200]
models: [cnn, lstm, lstm_cnn, transformer, mean_mlp]
recipes: published
cleaning: {band: [0.008, 0.09], harmonics: 3}
quality: {max_motion: null}

model_settings:
  cnn: &short {epochs: 12, patience: 4, sign_flips: true, filters: [64, 128, 64]}
  lstm_cnn: *short
  lstm: &plain {epochs: 12, patience: 4, sign_flips: true}
  transformer: *plain

architectures:
  experiments: [networks, random_sets, univariate, readout, shuffles, durations, across_regions]
  compared: [cnn]

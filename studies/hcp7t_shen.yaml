# The architecture comparison and FXP-Net on the architecture paper's own cohort: sex from HCP's 7T
# rest and film runs. Unlike in both papers, the atlas is Shen-268. The cohort has twins, who may
# straddle folds unless you add HCP's restricted table to `participants`.
# Add --config 'hcp={accept_terms: true}' to download the series, or set data_dir.
study: hcp7t_shen
layout: table
download: hcp7t_shen
runs: [REST1, MOVIE2]
label: Gender
positive: F
atlases: [shen268]
models: [cnn, lstm, lstm_cnn, transformer, fxpnet, convnet, gat, ridge]
per_run: true
recipes: published
cleaning: {detrend: false, harmonics: 0, band: null} # the architecture paper only z-scores
windows: {length: 256, step: 128}
quality: {max_motion: null}
seeds: 3

architectures:
  experiments: [networks, univariate, shuffles, durations]
  compared: [cnn, lstm, lstm_cnn, transformer]
  ablated: [cnn]
  region_sets: [whole_brain]
  seconds: [20, 100, 300, 600]
  shuffle_scopes: [training]

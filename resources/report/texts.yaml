# The report's fixed texts. `FigureInputs.get_caption_fields` fills their {fields}.
# The sentences of the summary and of the methods are in summary/ and methods/.

sections: # in page order: the heading, and the introduction for a study and for a prediction
  cohort:
    title: Cohort
    study: >-
      Who was analysed, and who was left out. A run is one scan. Framewise displacement is how far
      the head moved from one image to the next. An atlas divides the brain into regions.
  prediction:
    title: The new cohort
    study: >-
      What the stored models say of these subjects, and whether they resemble those on whom the
      models were trained. Nothing was refitted.
  performance:
    title: Performance
    study: >-
      Every score is cross-validated: the subjects are split into folds, and each fold is predicted
      by a model that was trained on the others. A {level} confidence interval is the range of
      scores that these data are compatible with.
    prediction: >-
      The stored models are scored on those of the new subjects whose outcome is known. A {level}
      confidence interval is the range of scores that these data are compatible with.
  confounds:
    title: Is it the brain?
    study: >-
      A model can learn whatever goes with the outcome and leaves a trace in a scan, such as the
      site or head motion. So each such confound is regressed out of the predictions, which means
      that the part of them that it accounts for is subtracted, and what is left is scored again.
      Dead regions are those without a usable signal.
  regions:
    title: Regions
    study: >-
      A region's attribution is how much it moves a model's prediction for a subject. The region
      is significant if its attribution follows the outcome in held-out subjects, beyond the
      confounds and beyond what any region picks up from the others. No region is significant for
      a model that is at chance or confounded. Anatomical names give the gyrus or structure that
      holds most of a region, with the atlas's own label below.
  connections:
    title: Connections and networks
    study: >-
      A connection is the correlation between the signals of two regions, and a network is a set
      of regions that work together. These tests use no model: they ask whether connectivity
      itself goes with the outcome, once the confounds are allowed for.
  overlap:
    title: Agreement between atlases
    study: >-
      If atlases that divide the brain differently point to the same cortex, the result does not
      depend on the atlas. A vertex is a point of the cortical surface.
  papers:
    title: The papers' analyses
    study: These follow the papers that boldlens builds on, for comparison with their results.

absent: # titles of the targets, besides figures and the papers' tables, whose absence is reported
  holdout: Performance in a holdout
  overlap: The overlap between atlases
  regions: Regions
  connections: Connections

papers: # each one's models and explainers, by the first word of its figures' names
  fxpnet: [fxpnet, convnet, gat]
  architectures: [cnn, lstm, lstm_cnn, transformer]
  clcem: &clcem [connectome_cnn, clcem, lime, grad_cam, fgvis, prototype_concepts, causal_concepts]
  explainers: *clcem
model_kinds: # in the summary, after a model's title. Any other built-in model is a neural network
  ridge: a linear model of the correlations between brain regions
  tangent: a linear model of the correlations between brain regions
  cpm: a linear model of the correlations between brain regions
  filter_prototypes: a classifier of the correlations between brain regions
  stack: a weighted sum of linear models
confounds: # titles in the summary and the methods, where they differ from those of the figures
  runs: number of runs
  dead_regions: number of regions without signal

atlases: # reference keys, by a prefix of the atlas name
  glasser: [glasser2016]
  gordon: [gordon2016]
  brainnetome: [fan2016]
  schaefer200_tian: [schaefer2018, tian2020]
  schaefer400_tian: [schaefer2018, tian2020]
  schaefer: [schaefer2018]
  aal: [tzourio2002]
  ho: [desikan2006]
  cc200: [craddock2012]
  shen268: [shen2013]

inputs: # descriptions of a model's input
  windows: windows of the region time series
  runs: whole region time series
  correlation: the matrix of Pearson correlations
  partial_correlation: the matrix of partial correlations
  fisher_z: Fisher-transformed correlations
  covariance: tangent-space connectivity
  log_covariance: the log-correlation features

models: # the text after "<title> was", then reference keys. Ridge and Tangent: methods/models.jinja
  filter_prototypes:
    - >-
      a fuzzy prototype classifier, as in FXP-Net, on a latent space made of each region's
      ridge-weighted log-correlation features
    - pakravan2026
  cpm:
    - >-
      connectome-based predictive modelling, a regression on the sums of the connections that
      correlated positively and negatively with the outcome in the training subjects
    - shen2017
  fxpnet: [a temporal convolutional network with a fuzzy prototype classifier, pakravan2026]
  convnet: [a temporal convolutional network, pakravan2026]
  gat: [a graph attention network, pakravan2026]
  cnn: [a temporal convolutional network with squeeze-and-excitation blocks, khodabandehloo2025]
  lstm: [a long short-term memory network, khodabandehloo2025]
  lstm_cnn: [a long short-term memory network beside a convolutional one, khodabandehloo2025]
  transformer: [a Transformer encoder over frames, khodabandehloo2025]
  mean_mlp: [a frame-wise multilayer perceptron with average pooling]
  connectome_cnn: [a two-dimensional convolutional network, liu2024]
  clcem: [a concept-level causal explanation model that binds each feature to one region, liu2024]

experiments: # of the architecture paper, after "We also"
  networks: retrained on single networks of regions
  random_sets: retrained on random sets of regions of the networks' sizes
  univariate: retrained on the mean series of each set of regions
  readout: compared averaging over time with reading one frame
  shuffles: shuffled the order of regions and of frames
  durations: cropped the runs to shorter durations
  across_regions: ran the models along the regions in place of time

# Every figure, and every table formatted as in a paper. `Product` documents the keys, and
# `FigureInputs.get_caption_fields` fills the {fields} of a caption.

figures:
  exclusions:
    section: cohort
    title: Who was studied
    caption: >-
      Flow of subjects, from all who are listed or have data to those analysed. A subject is
      analysed if a run is usable on any atlas. Each of the others is counted once, under the
      first reason that applies. A class is given with its size before the exclusions.
    function: flow.plot_exclusions
    tables: [cohort/subjects, cohort/excluded, tables/losses]
  quality:
    section: cohort
    title: Data quality
    caption: >-
      Subjects lost to quality control, and the mean number of dead regions (without a usable
      signal) in the runs that remain. Runs excluded have a panel where subjects have several.
      n is the number of subjects before these losses.
    function: cohort.plot_quality
    tables: [tables/losses]

  predictions:
    section: prediction
    title: The new cohort's predictions
    caption:
      classes: >-
        The probabilities that {model} gave the subjects of the new cohort, by the class that they
        were assigned to, unless decisions are withheld.
      continuous: The values of {outcome} that {model} predicted for the new cohort.
    function: applied.plot_predictions
    tables: [tables/predictions]
    requires: [is_prediction]
  shift:
    section: prediction
    title: How the new cohort differs
    caption: >-
      The new cohort's mean minus the training cohort's, in standard deviations (SD) of the
      training cohort. For connectivity, it is the root mean square of that over all connections.
      A measure differs if the gap is over half an SD (outside the band) and more than sampling
      explains. Predictions are less reliable for a cohort that differs.
    function: applied.plot_shift
    tables: [tables/shift]
    requires: [is_prediction]

  performance:
    section: performance
    title: Performance of each model
    caption:
      classes: >-
        Area under the ROC curve (AUROC) and balanced accuracy in {held_out}, with {level}
        confidence intervals. Dotted lines mark chance.
      continuous: >-
        Correlation (r) between predicted and observed {outcome}, and mean absolute error in its
        units, in {held_out}, with {level} confidence intervals. The dotted line marks chance.
    function: performance.plot_performance
    tables: [tables/performance]
    requires: [has_labels, has_contrast]
  roc:
    section: performance
    title: ROC curves
    caption: >-
      Receiver operating characteristic (ROC) curves in {held_out}, {curves}. Sensitivities are
      averaged over folds and repeats. The diagonal is chance, and brackets hold {level} intervals.
    function: outcomes.plot_roc
    tables: &predicted [tables/predictions, tables/performance]
    requires: [has_labels, has_classes, has_contrast]
  confusion:
    section: performance
    title: Confusion matrix
    caption: >-
      The classes that {model} predicted for {held_out}: the share of each true class, and the
      number of subjects, averaged over any repeats. Sensitivity is the share of a class that was
      found, and specificity the share of the others who were not taken for it.
    function: outcomes.plot_confusion_matrix
    tables: *predicted
    requires: [has_labels, has_classes]
  predicted:
    section: performance
    title: Predicted against observed
    caption: >-
      {outcome} as {model} predicted it for {held_out}, against its observed value. A point is a
      subject's mean over the repeats, and the scores have {level} intervals.
      The solid line is the least-squares fit, and the dotted one perfect prediction.
    function: outcomes.plot_predicted_against_observed
    shows_subjects: true
    tables: *predicted
    requires: [has_labels, is_continuous]
  permutations:
    section: performance
    title: Permutation test
    caption: >-
      The {metric} of models refitted on permuted outcomes (grey), and with the true outcome
      (line), over all repeats of the cross-validation. The dotted
      line marks chance.
    function: performance.plot_permutations
    tables: [tables/permutations, tables/chance]
    requires: [has_permutations]
  sources:
    section: performance
    title: The stack and its sources
    caption: >-
      (a) {metric} of the stack, and of ridge regression on each source alone, in {held_out}, with
      {level} confidence intervals. The dotted line marks chance. (b) Each source's share of the
      stack's scores, as a mean over folds.
    function: sources.plot_sources
    tables: [tables/sources, tables/chance]
    requires: [has_stack]
  learning_curve:
    section: performance
    title: Learning curve
    caption: >-
      {metric} in held-out subjects against the number of training subjects, on a logarithmic
      axis, with {level} confidence intervals. A curve that still rises at its right end says that
      more subjects would help.
    function: performance.plot_learning_curve
    tables: [tables/learning_curve]
    requires: [has_learning_curve]
  subgroups:
    section: performance
    title: Performance by sex and age
    caption: >-
      {metric} within each sex and age group, in {held_out}, with {level} confidence intervals. The
      dotted line marks chance.
    function: validity.plot_subgroups
    tables: [tables/subgroups]
    requires: [has_labels, has_contrast, has_subgroups]
  calibration:
    section: performance
    title: Calibration
    caption:
      classes: >-
        The observed share of a class against its mean predicted probability, in {held_out},
        grouped into up to ten bins of equal size. On the diagonal, a probability means what it
        says. The Brier score is the mean squared error of the probabilities.
      continuous: >-
        Mean observed against mean predicted {outcome}, in {held_out}, grouped into up to ten
        bins of equal size. On the diagonal, predictions are right on average.
    function: outcomes.plot_calibration
    tables: [tables/calibration]
    requires: [has_labels, has_contrast, {has_subjects: 40}] # for two bins

  confounds:
    section: confounds
    title: Confounds
    caption: >-
      (A) The {metric} of each model, of its predictions once all confounds are regressed out of
      them, and of the confounds alone. (B) The {metric} of {model} with one confound regressed
      out at a time; the solid line is its score with none. Lines are {level} confidence
      intervals, and dotted lines mark chance.
    function: validity.plot_confounds
    tables: [tables/chance, tables/confounds, tables/confound_checks]
    requires: [has_labels, has_contrast, has_confounds]
  added_value:
    section: confounds
    title: What fMRI adds
    caption: >-
      (a) {metric} in {held_out} of each baseline, of fMRI, and of both together. The dotted line
      marks chance. (b) Both minus the baseline alone, with the {level} confidence interval of that
      paired difference.
    function: sources.plot_added_value
    tables: [tables/added_value]
    default_if: [has_features]
  sites:
    section: confounds
    title: Performance within each site
    caption: >-
      {metric} within each site, in {held_out}, with {level} confidence intervals where a site
      has enough subjects. Differences between sites cannot raise these scores. The dotted line
      marks chance.
    function: validity.plot_sites
    tables: [tables/sites]
    requires: [has_labels, has_contrast, has_scorable_sites]
  motion:
    section: confounds
    title: Head motion
    caption:
      classes: Mean head motion of the analysed subjects, by class, with Welch's test.
      continuous: Mean head motion of the analysed subjects against {outcome}, with Pearson's r.
    function: cohort.plot_motion
    tables: [cohort/subjects, tables/motion]
    requires: [has_motion]

  top_regions:
    section: regions
    title: The top regions
    caption: >-
      The regions on which {model} relies most. The effect is the partial correlation, in held-out
      subjects, between {outcome} and the region's contribution to the prediction beyond that of a
      typical region, with its {level} interval. Below zero, a region contributes less than that.
      Filled points are significant (one-sided, false discovery rate {alpha}).{directions}
      Intervals do not allow for the number of regions.
    function: regions.plot_top_regions
    tables: &regions [tables/regions, tables/chance, tables/confounds]
  regions:
    section: regions
    title: Each region's effect
    caption: >-
      Each region's effect for {model}: the partial correlation, in held-out subjects, between
      {outcome} and the region's contribution beyond that of a typical region. All maps share one
      scale from zero, and significant regions are outlined. The cortex is inflated. Regions below
      it, if the atlas has any, are in axial slices (MNI z in mm). L is left, and R is right.
    function: regions.plot_region_effects
    tables: *regions
    requires: [{has_mapped_atlases: 1}]
  significant:
    section: regions
    title: Significant regions
    caption: >-
      The regions that are significant for {model} (false discovery rate {alpha}).{directions}
      No region is significant for a model that is not above chance, or that confounds explain.
    function: regions.plot_significant_regions
    tables: *regions
    requires: [{has_mapped_atlases: 1}]
  regions_by_model:
    section: regions
    title: Each region's effect, by model
    caption: >-
      Each region's effect for every model: the partial correlation, in held-out subjects, between
      {outcome} and the region's contribution beyond that of a typical region. All maps share one
      scale from zero, and significant regions are outlined.
    function: regions.plot_region_effects
    tables: *regions
    requires: [{has_mapped_atlases: 1}]
    default_if: [is_requested]
    arguments: [true]
  explanation_checks:
    section: regions
    title: Checks of the explanation
    caption: >-
      (A) {metric} in held-out subjects with all regions, without a random tenth of them, and
      without the tenth ranked highest. A faithful ranking costs more than a random one. (B) Rank
      correlation of the model's map with that of the same model with random weights. Near 1, the
      map shows the data or the architecture, and not what was learned.
    function: validity.plot_explanation_checks
    tables: [tables/explanation_checks]

  networks:
    section: connections
    title: Pairs of networks
    caption: >-
      Partial correlation between {outcome} and the mean connectivity (Fisher z) within and between
      networks, allowing for the confounds. {signs} A name on the diagonal is that of its row and
      its column. Dots mark significant pairs (false discovery rate {alpha}).
    function: connections.plot_networks
    tables: [tables/networks]
    requires: [has_networks]
  connectogram:
    section: connections
    title: Connectogram
    caption: >-
      The strongest significant connections (false discovery rate {alpha}; if there are none, those
      of a significant component of the network-based statistic), allowing for the confounds.
      {signs} Regions are grouped by hemisphere and network. Those with the most connections drawn
      are numbered.
    function: connectogram.plot_connectogram
    tables: &edges [tables/edges, tables/components]
  edges:
    section: connections
    title: Connections in the brain
    caption: >-
      The strongest significant connections, chosen as for the connectogram, in a glass brain.
      {signs} A point is a region's centre, and its area grows with its number of connections
      drawn. L is left, R right, A anterior and P posterior.
    function: connections.plot_edges
    tables: *edges
    requires: [{has_mapped_atlases: 1}]

  overlap:
    section: overlap
    title: Where the atlases agree
    caption: >-
      Cortex that lies in the most salient regions of {model} on two or more atlases. The spin test
      asks whether they overlap more than rotated maps do. Agreement shows that a result does not
      depend on the parcellation; it is no replication, since all atlases see the same subjects.
      The subcortex is not compared.
    function: overlap.plot_overlap
    tables: &overlap [tables/regions, tables/overlap_tests]
    requires: [{has_mapped_atlases: 2}]

  fxpnet_figure_1:
    section: papers
    title: "FXP-Net, Figure 1: age"
    caption: Ages of the analysed subjects.
    function: cohort.plot_ages
    tables: [cohort/subjects]
    requires: [has_age]
    default_if: [{has_model: fxpnet}]
  fxpnet_figure_5:
    section: papers
    title: "FXP-Net, Figure 5: models and atlases"
    caption: >-
      Scores by model and atlas. (A, B) A point per run, or per fold where runs are pooled; boxes
      span the quartiles. (C, D) Their mean and standard deviation. These units share subjects, so
      their spread understates the uncertainty, and their mean can differ from the table of performance.
    function: fxpnet.plot_models_by_atlas
    tables: [tables/units]
    default_if: [{has_model: fxpnet}]
  fxpnet_figure_6:
    section: papers
    title: "FXP-Net, Figure 6: strength and stability"
    caption: >-
      Each region's mean evidence against its vote ratio, which is the share of fitted models that
      rank it among their top regions. Up to ten regions with a ratio above 95% are named, or
      else the salient ones.
    function: fxpnet.plot_strength_and_stability
    tables: [tables/regions]
    requires: [{has_model: fxpnet}]
  fxpnet_figure_7:
    section: papers
    title: "FXP-Net, Figure 7: a representative subject"
    caption: >-
      The ten regions with the most evidence in the subject whose map is most like the mean. Each
      atlas has its own such subject.
    function: fxpnet.plot_example_subject
    tables: [tables/example_subject]
    requires: [{has_model: fxpnet}, {has_mapped_atlases: 1}]
  fxpnet_figure_8:
    section: papers
    title: "FXP-Net, Figure 8: overlap between atlases"
    caption: >-
      Cortex that is salient for FXP-Net on two or more atlases, at the level of its prototypes (A)
      and of its decision (B), with the spin test of each combination.
    function: overlap.plot_overlap
    tables: *overlap
    requires: [{has_model: fxpnet}, {has_mapped_atlases: 2}]
    arguments: [fxpnet, [prototype, decision]]

  architectures_figure_2: &ablation
    section: papers
    title: "Architectures, Figure 2: networks at rest"
    caption: "{metric} of each model on each network's regions at rest, with {level} intervals."
    function: architectures.plot_networks_by_run
    tables: [tables/architectures]
    requires: [{has_experiment: networks}, {has_runs: rest}]
    arguments: [true]
  architectures_figure_3:
    <<: *ablation
    title: "Architectures, Figure 3: networks in a task"
    caption: "{metric} of each model on each network's regions in a task, with {level} intervals."
    requires: [{has_experiment: networks}, {has_runs: task}]
    arguments: [false]
  architectures_figure_4: &experiment
    section: papers
    title: "Architectures, Figure 4: networks compared"
    caption: >-
      {metric} of the first model on each network, with {level} intervals, beside that on as many
      random regions if those were fitted.
    function: architectures.plot_network_comparison
    tables: [tables/architectures]
    requires: [{has_experiment: networks}, has_partial_region_sets]
  architectures_figure_5:
    <<: *experiment
    title: "Architectures, Figure 5: mean series"
    caption: "{metric} from each network's mean series alone, with {level} intervals."
    function: architectures.plot_univariate
    requires: [{has_experiment: univariate}]
  architectures_figure_6:
    <<: *experiment
    title: "Architectures, Figure 6: shuffles"
    caption: >-
      {metric} after shuffling the training data, and after shuffling the test data too, with
      {level} intervals. A loss in the first alone comes from the mismatch between them.
    function: architectures.plot_shuffles
    requires: [{has_experiment: shuffles}]
  architectures_figure_7:
    <<: *experiment
    title: "Architectures, Figure 7: durations"
    caption: "{metric} against the duration to which runs are cropped, with {level} intervals."
    function: architectures.plot_durations
    requires: [{has_experiment: durations}]
  architectures_figure_8:
    <<: *experiment
    title: "Architectures, Figure 8: convolving across regions"
    caption: "{metric} when convolving across time or across regions, with {level} intervals."
    function: architectures.plot_across_regions
    requires: [{has_experiment: across_regions}]
  architectures_readout:
    <<: *experiment
    title: "Architectures: the readout"
    caption: "{metric} when a model reads the mean over time or one frame, with {level} intervals."
    function: architectures.plot_readout
    requires: [{has_experiment: readout}]

  explainers:
    section: papers
    title: Explainers compared
    caption: >-
      (A) {metric} of a model retrained on each explainer's top regions, and (B) its gain over all
      regions, with {level} intervals. (C) How alike the chosen regions are between folds.
    function: explainers.plot_explainer_comparison
    tables: [tables/explainers]
    requires: [has_selection]
  clcem_figure_4:
    section: papers
    title: "CLCEM, Figure 4: the causal metric"
    caption: >-
      For a sample of the first fit's features, the error with which its own region predicts each
      (bars), and the range and quartiles of all other regions' errors, in held-out subjects.
    function: explainers.plot_causal_metric
    tables: [tables/concepts]
    requires: [{has_model: clcem}]
  clcem_figure_5:
    section: papers
    title: "CLCEM, Figure 5: the top regions"
    caption: The ten regions with the highest CLCEM score.
    function: explainers.plot_clcem_top_regions
    tables: [tables/regions]
    requires: [{has_explainer: clcem}, {has_mapped_atlases: 1}]

tables:
  fxpnet_table_3: &scores
    section: papers
    title: "FXP-Net, Table 3: scores on the first atlas"
    caption:
      classes: Mean and standard deviation over the folds, in per cent.
      continuous: Mean and standard deviation over the folds.
    function: paper_tables.format_scores_table
    tables: [tables/performance]
    requires: [is_study]
    default_if: [{has_model: fxpnet}]
    arguments: [0]
  fxpnet_table_4:
    <<: *scores
    title: "FXP-Net, Table 4: scores on the second atlas"
    requires: [is_study, {has_atlases: 2}]
    arguments: [1]
  fxpnet_table_5:
    <<: *scores
    title: "FXP-Net, Table 5: scores on the third atlas"
    requires: [is_study, {has_atlases: 3}]
    arguments: [2]
  fxpnet_table_6: &pairs
    section: papers
    title: "FXP-Net, Table 6: overlap at prototype level"
    caption: The vertices that each salient region shares with those of other atlases.
    function: paper_tables.format_overlap_table
    tables: [tables/overlap]
    requires: [{has_model: fxpnet}, {has_mapped_atlases: 2}]
    arguments: [prototype]
  fxpnet_table_7:
    <<: *pairs
    title: "FXP-Net, Table 7: overlap at decision level"
    arguments: [decision]
  fxpnet_table_8: &triples
    section: papers
    title: "FXP-Net, Table 8: triples at decision level"
    caption: >-
      Salient regions of three atlases that share vertices. The paper's hypergeometric test takes
      vertices for independent and is too lenient, so the spin test decides.
    function: paper_tables.format_triples_table
    tables: [tables/triple_overlap]
    requires: [{has_model: fxpnet}, {has_mapped_atlases: 3}]
    arguments: [decision]
  fxpnet_table_9:
    <<: *triples
    title: "FXP-Net, Table 9: triples at prototype level"
    arguments: [prototype]
  clcem_table_1:
    section: papers
    title: "CLCEM, Table 1: the top regions"
    caption: The ten regions with the highest CLCEM score, scaled from 0 to 1.
    function: explainers.format_top_regions_table
    tables: [tables/regions]
    requires: [{has_explainer: clcem}]
  clcem_table_2:
    section: papers
    title: "CLCEM, Table 2: explainers compared"
    caption: >-
      Scores of a model retrained on each explainer's top regions, as mean and standard deviation
      over the folds.
    function: explainers.format_comparison_table
    tables: [tables/explainers]
    requires: [has_selection]
    default_if: [{has_model: clcem}]

from boldlens.settings import ScoreSettings
from boldlens.study.experiments import architectures, selection
from boldlens.workflow.products import COMBINED_TABLES

SCORE_TABLES = """predictions performance chance differences confounds confound_checks sites
    subgroups class_pairs calibration""".split()


rule score:
    """Score all models, compare them, and test them against chance and the confounds."""
    input:
        predictions=fits.bind(FitInputs.request_stored, "predictions", "main", "published"),
        brain_scores=lambda w: fits[w].request_fits(w, "scores", fits[w].brain_jobs),
        feature_scores=request_feature_fits("baselines"),
        nulls=outputs_of("main", output="null"),
        learning_curve=outputs_of("learning_curve"),
        subjects=content_of("assign_folds.subjects"),
        folds=content_of("assign_folds.folds"),
        covariates=content_of("select_runs.covariates", atlas=ATLASES),
    output:
        **cache.declare_outputs(
            "score/{outcome}",
            **name_tables(*SCORE_TABLES, "optimism", "by_fold", "learning_curve", "permutations"),
            **name_tables("added_value", "sample_size"),
            all_predictions="work/predictions.tsv",
            coded_predictions="predictions.tsv",
            answer="answer.txt",
        ),
    log:
        cache.declare_log("score/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate((3000, 50), (1800, 60)),
    params:
        settings=study.select(ScoreSettings),
        brain_jobs=lambda w: list(map(astuple, fits[w].brain_jobs)),
        restricted=lambda w: scope_of(w).inventory.cohort.restricted,
        atlases=ATLASES,
        outcome=get_outcome,
        remark=get_remark,
        verified=cache.verify_key("score"),
    script:
        "../workflow_scripts/score.py"


rule fit_anova:
    """Test model and atlas by ANOVA and Tukey's HSD, as the FXP-Net paper does."""
    input:
        by_fold=output_of("score.by_fold"),
    output:
        **cache.declare_outputs("fit_anova/{outcome}", **name_tables("units", "anova", "tukey")),
    log:
        cache.declare_log("fit_anova/{outcome}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        outcome=get_outcome,
        alpha=get_setting("statistics.alpha"),
        remark=get_remark,
        verified=cache.verify_key("fit_anova"),
    script:
        "../workflow_scripts/fit_anova.py"


rule fit_mixed_effects:
    """Test model and atlas by a mixed-effects model, as the FXP-Net paper does."""
    input:
        by_fold=output_of("score.by_fold"),
    output:
        **cache.declare_outputs("fit_mixed_effects/{outcome}", **name_tables("mixed_model")),
    log:
        cache.declare_log("fit_mixed_effects/{outcome}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        outcome=get_outcome,
        remark=get_remark,
        verified=cache.verify_key("fit_mixed_effects"),
    script:
        "../workflow_scripts/fit_mixed_effects.py"


rule score_across_runs:
    """Score each run's models on every run."""
    input:
        predictions=parts_of("apply_across_runs.predictions"),
        subjects=content_of("assign_folds.subjects"),
    output:
        **cache.declare_outputs("score_across_runs/{outcome}", **name_tables("across_runs")),
    log:
        cache.declare_log("score_across_runs/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        outcome=get_outcome,
        alpha=get_setting("statistics.alpha"),
        remark=get_remark,
        verified=cache.verify_key("score_across_runs"),
    script:
        "../workflow_scripts/score_across_runs.py"


rule score_architectures:
    """Score the architecture paper's experiments."""
    input:
        main=output_of("score.coded_predictions"),
        predictions=lambda w: fits[w].request_outputs(
            w, *scope_of(w).settings.architectures.experiments
        ),
        atlases=content_of("build_atlas.atlas", atlas=ATLASES),
        subjects=content_of("assign_folds.subjects"),
    output:
        **cache.declare_outputs("score_architectures/{outcome}", **name_tables("architectures")),
    log:
        cache.declare_log("score_architectures/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        outcome=get_outcome,
        alpha=get_setting("statistics.alpha"),
        reused_models=lambda w: architectures.list_reused_models(scope_of(w).settings),
        remark=get_remark,
        verified=cache.verify_key("score_architectures"),
    script:
        "../workflow_scripts/score_architectures.py"


rule score_explainers:
    """Score the models that were retrained on each explainer's regions."""
    input:
        main=output_of("score.coded_predictions"),
        predictions=lambda w: fits[w].request_outputs(
            w, "all_regions", *selection.list_selection_experiments(scope_of(w).settings)
        ),
        rankings=parts_of("run_explainer.rankings"),
        atlases=content_of("build_atlas.atlas", atlas=ATLASES),
        subjects=content_of("assign_folds.subjects"),
    output:
        **cache.declare_outputs(
            "score_explainers/{outcome}", **name_tables("explainers", "selections")
        ),
    log:
        cache.declare_log("score_explainers/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        explained=list_explained_models,
        top=get_setting("selection.top"),
        retrained=get_setting("selection.retrained"),
        outcome=get_outcome,
        alpha=get_setting("statistics.alpha"),
        remark=get_remark,
        verified=cache.verify_key("score_explainers"),
    script:
        "../workflow_scripts/score_explainers.py"


rule test_connections:
    """Test an atlas's edges, networks, components and region profiles against the outcome."""
    input:
        connectivity=lambda wildcards: fits[wildcards].request_connectivity(wildcards, "fisher_z"),
        atlas=content_of("build_atlas.atlas"),
        subjects=content_of("assign_folds.subjects"),
        covariates=content_of("select_runs.covariates"),
    output:
        **cache.declare_outputs(
            "test_connections/{outcome}/{atlas}",
            edges="edges.tsv",
            networks="networks.tsv",
            components="components.tsv",
            profiles="profiles.tsv",
            directions="directions.tsv",
        ),
    log:
        cache.declare_log("test_connections/{outcome}/{atlas}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate((2000, 6), (900, 1)),
    params:
        outcome=get_outcome,
        alpha=get_setting("statistics.alpha"),
        permutations=get_setting("statistics.permutations"),
        nbs_threshold=get_setting("statistics.nbs_threshold"),
        seed=get_setting("seed"),
        verified=cache.verify_key("test_connections"),
    script:
        "../workflow_scripts/test_connections.py"


rule combine_tables:
    """Concatenate a table over atlases and models."""
    input:
        parts=lambda w: products[w].request_parts(w, f"{COMBINED_TABLES[w.table]}.{w.table}"),
    output:
        **cache.declare_outputs("combine_tables/{outcome}/{table}", table="tables/{table}.tsv"),
    log:
        cache.declare_log("combine_tables/{outcome}/{table}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        remark=get_remark,
        verified=cache.verify_key("combine_tables"),
    script:
        "../workflow_scripts/combine_tables.py"


rule rank_regions:
    """Test and rank the regions of every model, and write their maps."""
    input:
        attributions=parts_of("attribute.attributions"),
        checks=parts_of("attribute.checks"),
        rankings=parts_of("run_explainer.rankings"),
        directions=output_of("test_connections.directions", atlas=ATLASES),
        predictions=output_of("score.coded_predictions"),
        chance=output_of("score.chance"),
        confounds=output_of("score.confounds"),
        subjects=content_of("assign_folds.subjects"),
        covariates=content_of("select_runs.covariates", atlas=ATLASES),
        atlases=content_of("build_atlas.atlas", atlas=ATLASES),
    output:
        **cache.declare_outputs(
            "rank_regions/{outcome}",
            **name_tables(
                "regions", "example_subject", "prototype_agreement", "explanation_checks"
            ),
            maps="maps.zip",
        ),
    log:
        cache.declare_log("rank_regions/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        atlases=ATLASES,
        models=get_setting("fitted"),
        explained=list_explained_models,
        regions=get_setting("regions"),
        outcome=get_outcome,
        alpha=get_setting("statistics.alpha"),
        remark=get_remark,
        verified=cache.verify_key("rank_regions"),
    script:
        "../workflow_scripts/rank_regions.py"


rule test_overlap:
    """Intersect the atlases' salient regions on the cortex, and test that by rotations."""
    input:
        regions=output_of("rank_regions.regions"),
        chance=output_of("score.chance"),
        confounds=output_of("score.confounds"),
        atlases=content_of("build_atlas.atlas", atlas=lambda w: products[w].mapped_atlases),
    output:
        **cache.declare_outputs(
            "test_overlap/{outcome}",
            **name_tables("overlap", "overlap_tests", "triple_overlap"),
            map="maps/overlap.dscalar.nii",
        ),
    log:
        cache.declare_log("test_overlap/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(seconds=(3600, 20)),
    params:
        spins=get_setting("statistics.spins"),
        alpha=get_setting("statistics.alpha"),
        seed=get_setting("seed"),
        remark=get_remark,
        verified=cache.verify_key("test_overlap"),
    script:
        "../workflow_scripts/test_overlap.py"

from dataclasses import astuple

from boldlens.settings.trained import select_stored_settings

STORED_EXPERIMENTS = ("main", "published", "whole")


rule tune:
    """Search a model's settings within the training subjects of one fold, or of each."""
    input:
        **MODEL_DATA,
        **MODEL_FOLDS,
        atlas=fits.bind(FitInputs.request_region_names),
        check=CHECK,
    output:
        **cache.declare_outputs(
            "tune/{outcome}/{experiment}/{atlas}/{model}/fold-{fold}", searches="searches.json"
        ),
    log:
        cache.declare_log("tune/{outcome}/{experiment}/{atlas}/{model}/fold-{fold}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_model_threads
    resources:
        **estimator.estimate_for_model("search"),
    params:
        **create_fit_params(is_search=True),
        verified=cache.verify_key("tune"),
    script:
        "../workflow_scripts/tune.py"


rule train:
    """Train a network on one fold, on a GPU if there is one."""
    input:
        **MODEL_DATA,
        **MODEL_FOLDS,
        atlas=fits.bind(FitInputs.request_region_names),
        searches=fits.bind(FitInputs.request_search),
        rankings=fits.bind(FitInputs.request_rankings),
        check=CHECK,
    output:
        **cache.declare_outputs(
            "train/{outcome}/{experiment}/{atlas}/{model}/fold-{fold}",
            predictions="predictions.tsv",
            null="null.tsv",
            models="models.safetensors",
        ),
    log:
        cache.declare_log("train/{outcome}/{experiment}/{atlas}/{model}/fold-{fold}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_model_threads
    resources:
        **estimator.estimate_for_model("fit"),
    params:
        **create_fit_params(),
        verified=cache.verify_key("train"),
    script:
        "../workflow_scripts/train.py"


rule fit_linear:
    """Fit a closed-form model on all folds, repeats and permutations, which share a kernel."""
    input:
        **MODEL_DATA,
        **MODEL_FOLDS,
        atlas=fits.bind(FitInputs.request_region_names),
        searches=fits.bind(FitInputs.request_search),
        rankings=fits.bind(FitInputs.request_rankings),
        check=CHECK,
    output:
        **cache.declare_outputs(
            "fit_linear/{outcome}/{experiment}/{atlas}/{model}",
            predictions="predictions.tsv",
            scores="scores.safetensors",
            null="null.tsv",
            models="models.safetensors",
        ),
    log:
        cache.declare_log("fit_linear/{outcome}/{experiment}/{atlas}/{model}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_model_threads
    resources:
        **estimator.estimate_for_model("fit"),
    params:
        **create_fit_params(),
        verified=cache.verify_key("fit_linear"),
    script:
        "../workflow_scripts/fit_linear.py"


rule fit_features:
    """Fit ridge regression on each block of `features`, in all folds."""
    input:
        **MODEL_FOLDS,
        features=features_of("study"),
        used=content_of("select_runs.used", atlas=ATLASES),
        check=CHECK,
    output:
        **cache.declare_outputs(
            "fit_features/{outcome}",
            scores="scores.safetensors",
            baselines="baselines.safetensors",
            models="models.safetensors",
        ),
    log:
        cache.declare_log("fit_features/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        **create_stack_params(),
        label=get_setting("label"),
        verified=cache.verify_key("fit_features"),
    script:
        "../workflow_scripts/fit_features.py"


rule fit_stack:
    """Weight the scores of every task, atlas and block, within each fold's training subjects."""
    input:
        **MODEL_FOLDS,
        scores=outputs_of("tasks", "average", output="scores"),
        models=outputs_of("tasks", "average", output="models"),
        feature_scores=request_feature_fits("scores"),
        feature_models=request_feature_fits("models"),
        subjects=content_of("assign_folds.subjects"),
    output:
        **cache.declare_outputs(
            "fit_stack/{outcome}",
            **name_tables("sources", "source_differences"),
            predictions="predictions.tsv",
            models="models.safetensors",
        ),
    log:
        cache.declare_log("fit_stack/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate((2000, 4), (900, 4)),
    params:
        **create_stack_params(),
        jobs=lambda w: list(map(astuple, fits[w].list_jobs("tasks", "average"))),
        sources=lambda w: [scope_of(w).inventory.cohort.tasks, list(get_setting("features")(w))],
        alpha=get_setting("statistics.alpha"),
        remark=get_remark,
        verified=cache.verify_key("fit_stack"),
    script:
        "../workflow_scripts/fit_stack.py"


rule apply_across_runs:
    """Apply each run's models to the other runs of their held-out subjects."""
    input:
        **MODEL_DATA,
        **MODEL_FOLDS,
        models=models_of("main"),
    output:
        **cache.declare_outputs(
            "apply_across_runs/{outcome}/{atlas}/{model}", predictions="predictions.tsv"
        ),
    log:
        cache.declare_log("apply_across_runs/{outcome}/{atlas}/{model}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_model_threads
    resources:
        **estimator.estimate_for_model(),
    params:
        **create_model_params(),
        verified=cache.verify_key("apply_across_runs"),
    script:
        "../workflow_scripts/apply_across_runs.py"


rule tabulate_trials:
    """List the trials of all searches."""
    input:
        searches=fits.bind(FitInputs.request_all_searches),
    output:
        **cache.declare_outputs("tabulate_trials/{outcome}", **name_tables("trials")),
    log:
        cache.declare_log("tabulate_trials/{outcome}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        remark=get_remark,
        verified=cache.verify_key("tabulate_trials"),
    script:
        "../workflow_scripts/tabulate_trials.py"


rule store_models:
    """Collect the models with all that `predict` needs."""
    input:
        models=fits.bind(FitInputs.request_stored, "models", *STORED_EXPERIMENTS),
        predictions=output_of("score.coded_predictions"),
        cohort=content_of("assign_folds.cohort"),
        subjects=content_of("assign_folds.subjects"),
        folds=content_of("assign_folds.folds"),
        signatures=content_of("clean_series.signatures", atlas=get_first_atlas),
        connectomes=content_of("clean_series.connectome", atlas=ATLASES),
        atlases=content_of("build_atlas.atlas", atlas=ATLASES),
        timing=content_of("window.timing", atlas=ATLASES),
        runs=content_of("select_runs.runs", atlas=ATLASES),
        covariates=content_of("select_runs.covariates", atlas=ATLASES),
        features=features_of("study"),
    output:
        **cache.declare_outputs(
            "store_models/{outcome}", archive="models.zip", registry="work/registry.npz"
        ),
    log:
        cache.declare_log("store_models/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate((2000, 3), (900, 1)),
    params:
        settings=unkeyed(study.dump_settings()),
        keyed_settings=lambda w: [
            select_stored_settings(scope_of(w).settings),
            scope_of(w).settings.study,
        ],
        jobs=lambda w: [
            (f"{job.experiment}/{job.atlas}/{job.model}", job.folds)
            for job in fits[w].list_stored_jobs(*STORED_EXPERIMENTS)
        ],
        atlases=ATLASES,
        remark=get_remark,
        verified=cache.verify_key("store_models"),
    script:
        "../workflow_scripts/store_models.py"

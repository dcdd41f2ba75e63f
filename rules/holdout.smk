# The subjects of `holdout`. No other rule reads their data or their labels.

from boldlens.workflow.study import encode_json


rule clean_holdout:
    """Screen and clean the holdout's runs on an atlas, with the study's timing."""
    input:
        **PARCELS,
        atlas=output_of("build_atlas.atlas"),
        timing=output_of("window.timing"),
    output:
        **cache.declare_outputs(
            "clean_holdout/{atlas}",
            series="series.npy",
            segments="segments.tsv",
            amplitudes="amplitudes.npy",
            runs="runs.json",
            timing="timing.json",
            pairs="pairs.tsv",
            signatures="signatures.npz",
            connectome="connectome.npy",
        ),
    log:
        cache.declare_log("clean_holdout/{atlas}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate((2000, 1), (900, 1), size=lambda w: data.count_bytes(w.atlas)),
    params:
        **create_cleaning_params(is_holdout=True),
        runs=lambda wildcards: data.describe_runs(wildcards.atlas, is_holdout=True),
        verified=cache.verify_key("clean_holdout"),
    script:
        "../workflow_scripts/clean_holdout.py"


rule evaluate_holdout:
    """Apply the stored models to the holdout, and score them."""
    input:
        models=fits.bind(FitInputs.request_stored, "models", "main", "whole"),
        series=output_of("clean_holdout.series", atlas=ATLASES),
        runs=output_of("clean_holdout.runs", atlas=ATLASES),
        timing=output_of("clean_holdout.timing", atlas=ATLASES),
        pairs=output_of("clean_holdout.pairs", atlas=get_first_atlas),
        signatures=output_of("clean_holdout.signatures", atlas=get_first_atlas),
        features=features_of("holdout"),
        subjects=content_of("assign_folds.subjects"),
        training_signatures=content_of("clean_series.signatures", atlas=get_first_atlas),
        removed=content_of("select_runs.removed", atlas=get_first_atlas),
    output:
        **cache.declare_outputs(
            "evaluate_holdout/{outcome}", **name_tables("holdout"), answer="answer.txt"
        ),
    log:
        cache.declare_log("evaluate_holdout/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate((3000, 6), (1800, 20)),
    params:
        settings=unkeyed(study.dump_settings()),
        keyed_settings=lambda w: [
            get_setting(key)(w) for key in ("models", "confounds", "statistics.alpha")
        ],
        model_code=lambda w: list(map(fits[w].hash_model, scope_of(w).settings.brain_models)),
        cohort=lambda w: encode_json(scope_of(w).inventory.study.holdout.as_json()),
        jobs=lambda w: list(map(astuple, fits[w].list_stored_jobs("main", "whole"))),
        remark=get_remark,
        verified=cache.verify_key("evaluate_holdout"),
    script:
        "../workflow_scripts/evaluate_holdout.py"

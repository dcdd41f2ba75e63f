# With `trained`, these replace fit.smk, explain.smk and statistics.smk.

from boldlens.settings import PredictSettings


rule match_subjects:
    """Recognise the trained study's subjects and their relatives."""
    input:
        subjects=content_of("assign_folds.subjects"),
        runs=content_of("select_runs.runs", atlas=ATLASES),
        signatures=content_of("clean_series.signatures", atlas=get_first_atlas),
        check=CHECK,
    output:
        **cache.declare_outputs("match_subjects/{outcome}", matches="matches.json"),
    log:
        cache.declare_log("match_subjects/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        trained=unkeyed(get_setting("trained")),
        trained_study=lambda _: study.trained_hash,
        verified=cache.verify_key("match_subjects"),
    script:
        "../workflow_scripts/match_subjects.py"


rule apply_models:
    """Apply one atlas's stored models of one kind."""
    input:
        **MODEL_DATA,
        matches=output_of("match_subjects.matches"),
        atlases=content_of("build_atlas.atlas", atlas=lambda w: fits[w].list_atlases(w.atlas)),
        covariates=content_of(
            "select_runs.covariates", atlas=lambda w: fits[w].list_atlases(w.atlas)
        ),
    output:
        **cache.declare_outputs(
            "apply_models/{outcome}/{atlas}/{model}",
            predictions="predictions.tsv",
            prototypes="prototypes.tsv",
        ),
    log:
        cache.declare_log("apply_models/{outcome}/{atlas}/{model}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_model_threads
    resources:
        **estimator.estimate_for_model(),
    params:
        **create_model_params(),
        adaptation=get_setting("adaptation"),
        trained=unkeyed(get_setting("trained")),
        trained_study=lambda _: study.trained_hash,
        verified=cache.verify_key("apply_models"),
    script:
        "../workflow_scripts/apply_models.py"


rule apply_stack:
    """Apply the stored stack to each subject's available tasks, atlases and features."""
    input:
        connectivity=lambda w: fits[w].request_connectivity(w, "log_covariance"),
        features=features_of("study"),
        matches=output_of("match_subjects.matches"),
        covariates=content_of("select_runs.covariates", atlas=ATLASES),
    output:
        **cache.declare_outputs("apply_stack/{outcome}", predictions="predictions.tsv"),
    log:
        cache.declare_log("apply_stack/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate((2000, 6), (900, 4)),
    params:
        atlases=ATLASES,
        outcome=get_outcome,
        adaptation=get_setting("adaptation"),
        tasks=lambda _: study.inventory.cohort.tasks,
        model_code=lambda w: list(map(fits[w].hash_model, ("stack", "_table", "ridge"))),
        trained=unkeyed(get_setting("trained")),
        trained_study=lambda _: study.trained_hash,
        verified=cache.verify_key("apply_stack"),
    script:
        "../workflow_scripts/apply_stack.py"


rule score_predictions:
    """Score the subjects who have a label, and compare the two cohorts."""
    input:
        predictions=parts_of("apply_models.predictions"),
        stack=parts_of("apply_stack.predictions"),
        prototypes=parts_of("apply_models.prototypes"),
        matches=output_of("match_subjects.matches"),
        subjects=content_of("assign_folds.subjects"),
        covariates=content_of("select_runs.covariates", atlas=ATLASES),
        connectomes=content_of("clean_series.connectome", atlas=ATLASES),
        signatures=content_of("clean_series.signatures", atlas=get_first_atlas),
    output:
        **cache.declare_outputs(
            "score_predictions/{outcome}",
            **name_tables(*SCORE_TABLES, "prototypes", "shift", "known_subjects", "trust"),
            all_predictions="work/predictions.tsv",
            answer="answer.txt",
        ),
    log:
        cache.declare_log("score_predictions/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        settings=study.select(PredictSettings),
        atlases=ATLASES,
        outcome=get_outcome,
        remark=get_remark,
        trained=unkeyed(get_setting("trained")),
        trained_study=lambda _: study.trained_hash,
        verified=cache.verify_key("score_predictions"),
    script:
        "../workflow_scripts/score_predictions.py"

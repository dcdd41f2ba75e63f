from boldlens.settings import FoldSettings, InclusionSettings
from boldlens.settings.trained import read_stored_confounds
from boldlens.study.inputs import list_windowed_models

# These set only paths or speed, or are read only after the check.
UNCHECKED_SETTINGS = """results_dir data_dir participants atlas_dir custom_atlases fold_file cluster
    verbose device figures regions statistics reported_outcomes""".split()
# Bad input in the holdout stops the study before any training, but changes no key.
HOLDOUT_CHECK = after(
    when(lambda _: study.inventory.study.holdout, output_of("clean_holdout.runs", atlas=ATLASES))
)


rule read_features:
    """Read the blocks of `features`, of the study's subjects and of the holdout's."""
    output:
        **cache.declare_outputs(
            "read_features", study="study.safetensors", holdout="holdout.safetensors"
        ),
    log:
        cache.declare_log("read_features"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        settings=unkeyed(study.dump_settings()),
        request=lambda _: data.feature_request,
        verified=cache.verify_key("read_features"),
    script:
        "../workflow_scripts/read_features.py"


rule assign_folds:
    """Group subjects into persons and families, and split those into folds."""
    input:
        pairs=output_of("clean_series.pairs", atlas=get_first_atlas),
    output:
        **cache.declare_outputs(
            "assign_folds/{outcome}",
            cohort="cohort.json",
            subjects="subjects.tsv",
            dropped="dropped.tsv",
            duplicates="duplicates.tsv",
            folds="folds.tsv",
        ),
    log:
        cache.declare_log("assign_folds/{outcome}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        settings=study.select(FoldSettings),
        cohort=data.describe_cohort,
        has_labels=lambda w: bool(scope_of(w).settings.label),
        is_prediction=lambda w: bool(scope_of(w).settings.trained),
        verified=cache.verify_key("assign_folds"),
    script:
        "../workflow_scripts/assign_folds.py"


rule select_runs:
    """Select the runs that the study uses on an atlas, and build their covariates."""
    input:
        runs=output_of("clean_series.runs"),
        cohort=output_of("assign_folds.cohort"),
        dropped=output_of("assign_folds.dropped"),
        folds=output_of("assign_folds.folds"),
    output:
        **cache.declare_outputs(
            "select_runs/{outcome}/{atlas}",
            runs="runs.tsv",
            used="used.tsv",
            covariates="covariates.tsv",
            removed="removed.tsv",
        ),
    log:
        cache.declare_log("select_runs/{outcome}/{atlas}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        settings=study.select(InclusionSettings),
        trained_confounds=lambda wildcards: read_stored_confounds(
            wildcards.atlas, scope_of(wildcards).settings
        ),
        verified=cache.verify_key("select_runs"),
    script:
        "../workflow_scripts/select_runs.py"


checkpoint check_study:
    """Check the models against the data, and write the plan. Nothing is fitted before this."""
    input:
        cohort=output_of("assign_folds.cohort"),
        subjects=output_of("assign_folds.subjects"),
        duplicates=output_of("assign_folds.duplicates"),
        folds=output_of("assign_folds.folds"),
        atlases=output_of("build_atlas.atlas", atlas=ATLASES),
        runs=output_of("select_runs.runs", atlas=ATLASES),
        covariates=output_of("select_runs.covariates", atlas=ATLASES),
        timing=output_of("window.timing", atlas=ATLASES),
        short=output_of("window.short", atlas=ATLASES),
        frames=output_of("window.frames", atlas=ATLASES),
        features=lambda w: [output_of("read_features.study")(w)] if data.has_features else [],
        holdout=HOLDOUT_CHECK,
    output:
        **cache.declare_outputs(
            "check_study/{outcome}", plan="cohort/plan.txt", losses="losses.txt", fits="fits.json"
        ),
    log:
        cache.declare_log("check_study/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        settings=unkeyed(study.dump_settings()),
        keyed_settings=study.dump_settings(*UNCHECKED_SETTINGS),
        model_code=lambda w: list(map(fits[w].hash_model, scope_of(w).settings.fitted)),
        atlases=ATLASES,
        notes=lambda _: data.notes,
        verified=cache.verify_key("check_study"),
    script:
        "../workflow_scripts/check_study.py"


rule describe_cohort:
    """Tabulate the subjects, the runs and all exclusions."""
    input:
        cohort=content_of("assign_folds.cohort"),
        subjects=content_of("assign_folds.subjects"),
        duplicates=content_of("assign_folds.duplicates"),
        folds=content_of("assign_folds.folds"),
        runs=content_of("select_runs.runs", atlas=ATLASES),
        short=content_of("window.short", atlas=ATLASES),
        check=CHECK,
    output:
        **cache.declare_outputs(
            "describe_cohort/{outcome}",
            **name_tables(
                "runs", "excluded", "subjects", "duplicates", "folds", directory="cohort"
            ),
            **name_tables("losses", "motion", "demographics"),
            all_duplicates="work/duplicates.tsv",
            all_folds="work/folds.tsv",
        ),
    log:
        cache.declare_log("describe_cohort/{outcome}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        windowed_models=lambda w: list_windowed_models(scope_of(w).settings),
        remark=get_remark,
        verified=cache.verify_key("describe_cohort"),
    script:
        "../workflow_scripts/describe_cohort.py"

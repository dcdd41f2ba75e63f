"""Check the models against the data, and write the plan."""

from boldlens.workflow.job import start_job
lazy from boldlens.atlases.atlas import load_atlas
lazy from boldlens.cohort.features import select_predictors
lazy from boldlens.io.files import read_json, write_json, write_text
lazy from boldlens.io.tables import read_table
lazy from boldlens.series.store import Timing
lazy from boldlens.settings import Settings
lazy from boldlens.study import exclusions, summary, validation
lazy from boldlens.study.experiments.job import DataSummary
lazy from boldlens.study.inputs import list_windowed_models
lazy from boldlens.study.model_checks import check_models
lazy from boldlens.workflow.loading import load_blocks
lazy from boldlens.workflow.script_files import concat_tables, load_cohort, load_covariates

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

settings = Settings(**params.settings)
cohort = load_cohort(inputs.cohort)
runs = concat_tables(inputs.runs)
folds = read_table(inputs.folds)
timings = {
    load_atlas(atlas): Timing(**read_json(timing))
    for atlas, timing in zip(inputs.atlases, inputs.timing, strict=True)
}
short = exclusions.list_short_runs(
    list(map(read_table, inputs.short)), runs, list_windowed_models(settings)
)
check_models(timings, cohort.outcome, settings)
validation.require_windows(cohort, runs, short, settings)
facts = {
    atlas.name: DataSummary.from_runs(atlas, len(atlas), read_table(frames), timing.tr)
    for (atlas, timing), frames in zip(timings.items(), inputs.frames, strict=True)
}
checked = summary.CheckedStudy(
    cohort,
    read_table(inputs.subjects),
    None if settings.trained else folds,
    read_table(inputs.duplicates),
    runs,
    short,
    timings,
    load_covariates(snakemake),
    {} if settings.trained else summary.count_fits(settings, cohort, folds, facts),
    params.notes,
    select_predictors(load_blocks(inputs.features), settings.label, runs["subject"]),
)
write_json(outputs.fits, checked.fit_counts)
write_text(outputs.losses, summary.format_exclusion_count(checked))
write_text(outputs.plan, summary.format_study_plan(checked, settings))

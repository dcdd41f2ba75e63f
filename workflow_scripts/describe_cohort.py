"""Write the tables that describe the subjects and runs."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.tables import read_table
lazy from boldlens.study import exclusions
lazy from boldlens.study.cohort_tables import describe_cohort
lazy from boldlens.workflow.script_files import concat_tables, load_cohort, write_tables

start_job(snakemake)
inputs, params = snakemake.input, snakemake.params

runs = concat_tables(inputs.runs)
duplicates = read_table(inputs.duplicates)
folds = read_table(inputs.folds)
short = exclusions.list_short_runs(
    list(map(read_table, inputs.short)), runs, params.windowed_models
)
tables = describe_cohort(
    load_cohort(inputs.cohort), read_table(inputs.subjects), runs, short, duplicates, folds
)
write_tables(snakemake, tables | {"all_duplicates": duplicates, "all_folds": folds})

"""Score each run's models on every run."""

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.io.tables import read_table
lazy from boldlens.stats import performance
lazy from boldlens.stats.jackknife import Jackknife
lazy from boldlens.workflow.script_files import concat_tables, write_tables

start_job(snakemake)
inputs, params = snakemake.input, snakemake.params

jackknife = Jackknife(read_table(inputs.subjects), parse_outcome(params.outcome), params.alpha)
table = performance.build_performance_table(
    concat_tables(inputs.predictions), jackknife, [*performance.ANALYSIS_COLUMNS, "tested_run"]
)
write_tables(snakemake, {"across_runs": table})

"""Check every outcome's cohort, and write the plan."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import write_text
lazy from boldlens.study import outcomes
lazy from boldlens.workflow.outcome_jobs import open_outcome_list, validate_outcomes
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)

study, data = open_outcome_list(snakemake)
analyses = validate_outcomes(study, data)
write_tables(snakemake, {"excluded": outcomes.tabulate_exclusions(analyses)})
plan = outcomes.format_outcome_plan(analyses, study.settings, snakemake.params.notes)
write_text(snakemake.output.plan, plan)

"""Cross-validate every outcome on one kernel, and adjust the p-values over outcomes."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import write_text
lazy from boldlens.study import outcomes
lazy from boldlens.study.analysis import Analysis
lazy from boldlens.workflow.job import create_progress_reporter
lazy from boldlens.workflow.outcome_jobs import open_outcome_list
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)

study, data = open_outcome_list(snakemake)
report_progress = create_progress_reporter(snakemake)
scores = []
for listed in study.outcomes.values():
    scores.append(outcomes.score_outcome(Analysis(listed.cohort, data, listed.settings)))
    report_progress(len(scores) / len(study.outcomes))
table = outcomes.tabulate_outcomes(scores, study.settings.statistics.alpha)
write_tables(snakemake, {"outcomes": table})
write_text(snakemake.output.answer, outcomes.format_outcome_answer(table))

"""Search the settings of a job's fits within their training subjects."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import write_json
lazy from boldlens.study import fitting
lazy from boldlens.study.experiments.plan import list_job_fits
lazy from boldlens.workflow.fit_jobs import open_fitter

start_job(snakemake)
outputs = snakemake.output

with open_fitter(snakemake, is_search=True) as (job, fitter, facts):
    fits = list_job_fits(job, fitter.cv.settings, facts)
    write_json(outputs.searches, fitting.run_searches(fitter, fits))

"""Rank the regions by an explainer, on each fit's training subjects."""

from boldlens.workflow.job import create_progress_reporter, start_job
lazy from boldlens.explain.rankings import save_rankings
lazy from boldlens.results.identities import record_identities
lazy from boldlens.study import attributing
lazy from boldlens.workflow.loading import ModelJob, load_cross_validation

start_job(snakemake)
inputs, outputs = snakemake.input, snakemake.output
params, wildcards = snakemake.params, snakemake.wildcards

job = ModelJob(snakemake)
report_progress = create_progress_reporter(snakemake)
rankings = []
data = job.load_data()
cv = load_cross_validation(snakemake)
models = job.load_models(inputs.models)
with job.claim_device(is_required=True) as device:
    assert device
    for model in models:
        rankings.append(
            attributing.rank_regions(
                wildcards.explainer, model, data, cv, device, params.sample_size
            )
        )
        report_progress(len(rankings) / len(models))
save_rankings(outputs.rankings, rankings)
record_identities(outputs)

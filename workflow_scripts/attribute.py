"""Attribute each fold's held-out subjects, and score the checks of those maps."""

from boldlens.workflow.job import start_job
lazy from boldlens.explain.folds import save_attributions
lazy from boldlens.io.tables import read_by_subject, read_table, write_table
lazy from boldlens.study import attributing, findings
lazy from boldlens.workflow.loading import ModelJob, load_cross_validation

start_job(snakemake)
inputs, outputs = snakemake.input, snakemake.output

job = ModelJob(snakemake)
design = None
if not job.spec.is_network:
    design = findings.build_cohort_design(
        read_table(inputs.subjects), read_by_subject(inputs.covariates), job.outcome
    )
with job.claim_device() as device:
    attributions, checks = attributing.compute_fold_attributions(
        job.load_models(inputs.models),
        job.load_data(),
        load_cross_validation(snakemake),
        design,
        device,
    )
save_attributions(outputs.attributions, attributions)
write_table(outputs.checks, checks)

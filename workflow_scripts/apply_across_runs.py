"""Apply each run's models to every run of the subjects that they held out."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.tables import write_table
lazy from boldlens.study import predicting
lazy from boldlens.workflow.loading import ModelJob, load_cross_validation

start_job(snakemake)
inputs, outputs = snakemake.input, snakemake.output

job = ModelJob(snakemake)
with job.claim_device() as device:
    predictions = predicting.predict_across_runs(
        job.load_models(inputs.models), job.load_data(), load_cross_validation(snakemake), device
    )
write_table(outputs.predictions, predictions)

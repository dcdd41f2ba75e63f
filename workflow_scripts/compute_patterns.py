"""Tabulate a linear model's Haufe pattern, and its reliability between halves of the cohort."""

from boldlens.workflow.job import start_job
lazy from boldlens.atlases.atlas import load_atlas
lazy from boldlens.io.tables import add_label_columns, write_table
lazy from boldlens.study import attributing
lazy from boldlens.workflow.loading import ModelJob, load_connectivity, load_cross_validation

start_job(snakemake)
inputs, outputs, wildcards = snakemake.input, snakemake.output, snakemake.wildcards

job = ModelJob(snakemake)
full_models = job.load_models(inputs.whole)
half_models = job.load_models(inputs.halves)
data = load_connectivity(inputs.connectivity)
tables = attributing.tabulate_patterns(
    full_models, half_models, data, load_cross_validation(snakemake), load_atlas(inputs.atlas)
)
for name, table in tables.items():
    write_table(
        outputs[name], add_label_columns(table, atlas=wildcards.atlas, model=wildcards.model)
    )

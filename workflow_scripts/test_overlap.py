"""Intersect the atlases' salient regions on the cortex, and test that."""

from boldlens.workflow.job import start_job
lazy from boldlens.atlases.atlas import load_atlas
lazy from boldlens.io.cifti import write_dscalar
lazy from boldlens.io.tables import read_table
lazy from boldlens.study.region_tables import test_overlap
lazy from boldlens.study.verdict import list_interpretable_models
lazy from boldlens.workflow.script_files import write_tables

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

interpretable = list_interpretable_models(read_table(inputs.chance), read_table(inputs.confounds))
atlases = list(map(load_atlas, inputs.atlases))
tables, maps = test_overlap(
    read_table(inputs.regions), atlases, interpretable, params.spins, params.alpha, params.seed
)
write_tables(snakemake, tables)
write_dscalar(outputs.map, maps, params.remark)

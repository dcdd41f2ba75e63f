"""Test an atlas's edges, networks, components and region profiles."""

from boldlens.workflow.job import start_job
lazy from boldlens.atlases.atlas import load_atlas
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.io.tables import add_label_columns, read_by_subject, read_table, write_table
lazy from boldlens.settings import ConnectionInference
lazy from boldlens.study import findings
lazy from boldlens.workflow.loading import load_connectivity

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

design = findings.build_cohort_design(
    read_table(inputs.subjects), read_by_subject(inputs.covariates), parse_outcome(params.outcome)
)
inference = ConnectionInference(
    alpha=params.alpha, permutations=params.permutations, nbs_threshold=params.nbs_threshold
)
data = load_connectivity(inputs.connectivity)
atlas = load_atlas(inputs.atlas)
tables = findings.test_connections(data, atlas, design, inference, params.seed)
for name, table in vars(tables).items():
    write_table(outputs[name], add_label_columns(table, atlas=atlas.name))

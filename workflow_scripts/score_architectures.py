"""Score the architecture paper's experiments."""

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.io.tables import read_table
lazy from boldlens.stats.jackknife import Jackknife
lazy from boldlens.study.experiments.scores import score_architectures
lazy from boldlens.workflow.script_files import concat_tables, load_atlases, write_tables

start_job(snakemake)
inputs, params = snakemake.input, snakemake.params

jackknife = Jackknife(read_table(inputs.subjects), parse_outcome(params.outcome), params.alpha)
main, ablated = read_table(inputs.main), concat_tables(inputs.predictions)
atlases = load_atlases(inputs.atlases)
table = score_architectures(main, ablated, params.reused_models, atlases, jackknife)
write_tables(snakemake, {"architectures": table})

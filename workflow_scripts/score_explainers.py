"""Score the models that were retrained on each explainer's regions."""

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.explain.rankings import load_rankings
lazy from boldlens.io.tables import read_table
lazy from boldlens.stats.jackknife import Jackknife
lazy from boldlens.study.experiments.scores import score_explainers
lazy from boldlens.workflow.script_files import concat_tables, load_atlases, write_tables

start_job(snakemake)
inputs, params = snakemake.input, snakemake.params

jackknife = Jackknife(read_table(inputs.subjects), parse_outcome(params.outcome), params.alpha)
atlases = load_atlases(inputs.atlases)
rankings = {
    (atlases[job["atlas"]], job["explainer"], job["model"]): load_rankings(path)
    for job, path in zip(params.explained, inputs.rankings, strict=True)
}
main = read_table(inputs.main)
retrained = concat_tables(inputs.predictions)
write_tables(
    snakemake, score_explainers(main, retrained, rankings, jackknife, params.top, params.retrained)
)

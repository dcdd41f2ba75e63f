"""Test and rank the regions of every model, and map them."""

lazy import itertools

from boldlens.workflow.job import start_job
lazy from boldlens.atlases.maps import list_map_filenames, write_maps
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.explain.folds import load_attributions
lazy from boldlens.explain.rankings import load_rankings
lazy from boldlens.explain.regions import extract_region_maps
lazy from boldlens.io.tables import read_table
lazy from boldlens.results.archives import create_archive
lazy from boldlens.settings import Regions
lazy from boldlens.stats.checks import summarize_explanation_checks
lazy from boldlens.study.region_tables import ExplainedModel, tabulate_regions
lazy from boldlens.study.verdict import list_interpretable_models
lazy from boldlens.workflow.script_files import (
    concat_tables,
    load_atlases,
    load_covariates,
    write_tables,
)

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

atlases = load_atlases(inputs.atlases)
covariates = load_covariates(snakemake)
outcome = parse_outcome(params.outcome)
directions = {
    name: read_table(path).drop(columns="atlas")
    for name, path in zip(atlases, inputs.directions, strict=True)
}
rankings: dict[tuple[str, str], dict] = {}
for job, path in zip(params.explained, inputs.rankings, strict=True):
    rankings.setdefault((job["atlas"], job["model"]), {})[job["explainer"]] = load_rankings(path)
models = (
    ExplainedModel(
        atlases[atlas],
        model,
        load_attributions(path),
        rankings.get((atlas, model), {}),
        directions[atlas],
        covariates[atlas],
    )
    for (atlas, model), path in zip(
        itertools.product(atlases, params.models), inputs.attributions, strict=True
    )
)
interpretable = list_interpretable_models(read_table(inputs.chance), read_table(inputs.confounds))
predictions = read_table(inputs.predictions)
subjects = read_table(inputs.subjects)
tables = tabulate_regions(
    models, predictions, subjects, interpretable, outcome, Regions(**params.regions), params.alpha
)
write_tables(
    snakemake,
    tables
    | {"explanation_checks": summarize_explanation_checks(concat_tables(inputs.checks), outcome)},
)
with create_archive(outputs.maps) as root:
    for name, regions in tables["regions"].groupby("atlas"):
        if list_map_filenames(atlases[name]):
            write_maps(root / "maps", atlases[name], extract_region_maps(regions), params.remark)

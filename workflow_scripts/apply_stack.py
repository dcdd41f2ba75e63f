"""Apply the stored stack to the new cohort."""

lazy from itertools import batched
lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.outcome import parse_outcome
lazy from boldlens.io.tables import add_label_columns, write_table
lazy from boldlens.settings.trained import read_manifest
lazy from boldlens.study import predicting, scoring
lazy from boldlens.study.manifest import clip_to_training_range
lazy from boldlens.study.registry import Matches
lazy from boldlens.workflow.loading import load_blocks, load_connectivity
lazy from boldlens.workflow.script_files import load_covariates

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

trained = Path(params.trained)
manifest = read_manifest(trained)
atlas = next(name for name, models in manifest["models"].items() if "stack" in models)
files = manifest["models"][atlas]["stack"]
models = predicting.load_stored_models(trained, files, parse_outcome(params.outcome), {})
groups = zip(params.atlases, batched(inputs.connectivity, 4, strict=True), strict=True)
datasets = {name: load_connectivity(list(paths)) for name, paths in groups}
covariates = scoring.pool_covariates(load_covariates(snakemake))
covariates = clip_to_training_range(covariates, manifest["atlases"][params.atlases[0]])
matches, blocks = Matches.load(Path(inputs.matches)), load_blocks(inputs.features)
centering = predicting.get_centering(manifest, params.adaptation)
table = predicting.predict_stack(
    models, datasets, params.tasks, blocks, matches, covariates, centering
)
write_table(outputs.predictions, add_label_columns(table, atlas=atlas, model="stack"))

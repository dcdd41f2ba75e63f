"""Write the directory of models, with all that `predict` needs beside them."""

lazy from pathlib import Path

lazy import numpy as np

from boldlens.workflow.job import start_job
lazy from boldlens.atlases.atlas import load_atlas
lazy from boldlens.cohort.features import select_predictors
lazy from boldlens.io.files import compute_checksum, read_json
lazy from boldlens.io.tables import read_table
lazy from boldlens.results.archives import create_archive
lazy from boldlens.settings import Settings
lazy from boldlens.study import exclusions, privacy
lazy from boldlens.study.manifest import StoredAtlas, build_study_manifest, write_study_description
lazy from boldlens.study.registry import Signatures, write_registry
lazy from boldlens.training.storage import split_by_fold
lazy from boldlens.workflow.loading import load_blocks
lazy from boldlens.workflow.script_files import concat_tables, load_cohort, load_covariates

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

settings = Settings(**params.settings)
subjects = read_table(inputs.subjects)
covariates = load_covariates(snakemake)
signatures = Signatures.load(Path(inputs.signatures))
atlases = {
    name: StoredAtlas(
        load_atlas(inputs.atlases[index]),
        read_json(inputs.timing[index]),
        read_table(inputs.runs[index]),
        covariates[name],
        np.load(inputs.connectomes[index]),
    )
    for index, name in enumerate(params.atlases)
}
checksums: dict[str, str] = {}
folds = read_table(inputs.folds).pivot(index="subject", columns="seed", values="fold")
folds = folds[list(settings.get_repeat_seeds())]
with create_archive(outputs.archive) as root:
    directory = root / "models"
    for (job, fold_numbers), path in zip(params.jobs, inputs.models, strict=True):
        names = {fold: f"{job}/fold-{fold}.safetensors" for fold in fold_numbers}
        split_by_fold(path, {fold: directory / name for fold, name in names.items()})
        if not job.startswith("published/"):  # `predict` never applies these
            checksums |= {name: compute_checksum(directory / name) for name in names.values()}
    description = build_study_manifest(
        settings,
        params.remark,
        load_cohort(inputs.cohort),
        atlases,
        checksums,
        folds,
        privacy.has_private_folds(subjects),
        read_table(inputs.predictions),
        select_predictors(load_blocks(inputs.features), settings.label, subjects["subject"]),
    )
    write_study_description(directory, description, atlases, signatures)
runs = exclusions.select_used_runs(concat_tables(inputs.runs))
write_registry(Path(outputs.registry), subjects, runs, signatures, folds)

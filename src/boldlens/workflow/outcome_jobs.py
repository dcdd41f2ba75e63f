"""Code shared by the scripts of `check_outcomes` and `score_outcomes`."""

import json
from functools import cache
from typing import Any

from boldlens.atlases.atlas import load_atlas
from boldlens.errors import ErrorCollector, UserError
from boldlens.io.files import read_json
from boldlens.io.progress import Execution
from boldlens.io.tables import read_table
from boldlens.series.store import Timing
from boldlens.settings import Settings
from boldlens.study.analysis import Analysis, PreparedData
from boldlens.study.inputs import Study
from boldlens.training.connectivity_dataset import ConnectivityDataset
from boldlens.workflow.loading import load_atlas_connectivity, load_blocks
from boldlens.workflow.script_files import read_screened_runs


def open_outcome_list(snakemake: Any) -> tuple[Study, PreparedData]:
    """Open the cohorts of all outcomes, and the data that they share."""
    inputs, params = snakemake.input, snakemake.params
    settings = Settings(**params.settings)

    @cache
    def load_measure(atlas: str, _measure: str) -> ConnectivityDataset:
        index = settings.atlases.index(atlas)
        return load_atlas_connectivity(
            inputs.vectors[index], inputs.examples[index], inputs.metadata[index]
        )

    screened = {
        load_atlas(atlas): (read_screened_runs(runs), Timing(**read_json(timing)))
        for atlas, runs, timing in zip(inputs.atlases, inputs.runs, inputs.timing, strict=True)
    }
    blocks = load_blocks(inputs.features)
    data = PreparedData(
        screened, read_table(inputs.pairs), blocks, load_measure, {}, Execution(snakemake.threads)
    )
    return Study.from_json(json.loads(params.study), settings), data


def validate_outcomes(study: Study, data: PreparedData) -> dict[str, Analysis]:
    """Validate every outcome, and raise all errors together, each with its outcome's name."""
    analyses, problems = {}, ErrorCollector()
    for label, listed in study.outcomes.items():
        try:
            analyses[label] = Analysis(listed.cohort, data, listed.settings)
        except UserError as error:
            problems.add(f"Outcome {label}: {error}")
    problems.raise_any()
    return analyses

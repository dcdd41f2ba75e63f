"""Open the inputs of a figure, a paper's table or the report."""

from pathlib import Path
from typing import Any

from boldlens.cohort.outcome import parse_outcome
from boldlens.figures.inputs import FigureInputs
from boldlens.io.tables import read_published_table
from boldlens.workflow.script_files import load_atlases


def load_figure_inputs(snakemake: Any) -> FigureInputs:
    """Read the inputs `tables` and `atlases`, and the param `study`."""
    study = dict(snakemake.params.study)
    outcome = parse_outcome(study.pop("outcome"))
    tables = {
        path.stem: read_published_table(path, outcome.width > 1)
        for path in map(Path, snakemake.input.tables)
    }
    display_names = study.pop("display_names")
    inputs = FigureInputs(tables, load_atlases(snakemake.input.atlases), outcome, **study)
    return inputs.with_display_names(display_names)

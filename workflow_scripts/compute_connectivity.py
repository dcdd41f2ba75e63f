"""Measure each usable run's connectivity."""

lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import read_json, write_json
lazy from boldlens.io.tables import write_table
lazy from boldlens.results.identities import record_identities
lazy from boldlens.series.connectivity import iter_connectivity_vectors
lazy from boldlens.series.store import load_series, write_rows

start_job(snakemake)
inputs, outputs, wildcards = snakemake.input, snakemake.output, snakemake.wildcards

series = load_series(Path(inputs.series).parent, read_json(inputs.timing))
write_rows(
    Path(outputs.vectors), iter_connectivity_vectors(series, wildcards.measure, snakemake.threads)
)
write_table(outputs.runs, series.runs[["subject", "run", "frames"]])
write_json(outputs.metadata, {"measure": wildcards.measure, "regions": series.rows.shape[1]})
record_identities(outputs)

"""Average a batch of dense runs within regions. Each file is read once for all atlases."""

from collections.abc import Iterator

from boldlens.workflow.job import create_progress_reporter, start_job
lazy from boldlens.cohort.source import Source
lazy from boldlens.series.parcel_archive import write_parcels
lazy from boldlens.workflow.script_files import load_atlases

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

atlases = load_atlases(inputs.atlases)
report_progress = create_progress_reporter(snakemake)


def iter_runs() -> Iterator[tuple[Source, dict]]:
    for count, (fields, parcel_ids) in enumerate(params.runs, 1):
        yield Source(**fields), {parcel_id: atlases[name] for name, parcel_id in parcel_ids.items()}
        report_progress(count / len(params.runs))


write_parcels(outputs.parcels, outputs.ids, iter_runs())

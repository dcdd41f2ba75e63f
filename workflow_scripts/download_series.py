"""Download ABIDE's or HCP's region series. Files that are present are kept."""

lazy from pathlib import Path

from boldlens.workflow.job import create_progress_reporter, start_job
lazy from boldlens.cohort.hcp7t_download import download_hcp7t_series
lazy from boldlens.cohort.layouts import abide
lazy from boldlens.io.files import write_text
lazy from boldlens.settings import Settings

start_job(snakemake)
outputs, params = snakemake.output, snakemake.params

settings = Settings(**params.settings)
report_progress = create_progress_reporter(snakemake)
data_directory = Path(outputs.marker).parents[1]
if settings.layout == "abide":
    for count, atlas in enumerate(params.atlases, 1):
        abide.download_abide_series(data_directory, atlas, settings)
        report_progress(count / len(params.atlases))
else:
    download_hcp7t_series(data_directory, settings)
write_text(outputs.marker, "\n".join([*params.atlases, ""]))

"""Write the primary model for publication, with its model card and checksum."""

lazy import tempfile
lazy import zipfile
lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import TEMPORARY_PREFIX, read_json, write_text
lazy from boldlens.io.tables import read_table
lazy from boldlens.results.archives import create_archive
lazy from boldlens.results.export import export_model
lazy from boldlens.settings import CustomModel

start_job(snakemake)
inputs, outputs = snakemake.input, snakemake.output

tables = {Path(path).stem: read_table(path) for path in inputs.tables}
provenance = read_json(inputs.provenance)
custom_models = {
    name: CustomModel(**fields) for name, fields in provenance["settings"]["custom_models"].items()
}
with (
    tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=Path(outputs.answer).parent) as study,
    zipfile.ZipFile(inputs.models) as models,
    create_archive(outputs.archive) as root,
):
    models.extractall(study)
    checksum = export_model(Path(study), tables, provenance, custom_models, root / "export")
write_text(outputs.answer, f"The model in export/ has the checksum {checksum}.")

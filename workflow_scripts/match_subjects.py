"""Recognise the trained study's subjects and their relatives in the new cohort."""

lazy from pathlib import Path

from boldlens.workflow.job import start_job
lazy from boldlens.io.tables import read_table
lazy from boldlens.settings.trained import read_manifest
lazy from boldlens.study import exclusions
lazy from boldlens.study.predicting import verify_stored_files
lazy from boldlens.study.registry import Signatures, match_subjects
lazy from boldlens.workflow.script_files import concat_tables

start_job(snakemake)
inputs, outputs, params = snakemake.input, snakemake.output, snakemake.params

trained = Path(params.trained)
families = read_table(inputs.subjects).set_index("subject")["family"].to_dict()
runs = exclusions.select_used_runs(concat_tables(inputs.runs))
signatures = Signatures.load(Path(inputs.signatures))
manifest = read_manifest(trained)
verify_stored_files(trained, manifest)
match_subjects(trained, manifest, runs, families, signatures).save(Path(outputs.matches))

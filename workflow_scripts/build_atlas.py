"""Build an atlas, and list its regions."""

lazy from pathlib import Path

lazy import pandas as pd
lazy from pydantic import TypeAdapter

from boldlens.workflow.job import start_job
lazy from boldlens.atlases.atlas import load_atlas
lazy from boldlens.atlases.catalog import AtlasDefinition
lazy from boldlens.io.tables import write_table
lazy from boldlens.results.identities import record_identities
lazy from boldlens.series.atlas_resolution import resolve_atlas
lazy from boldlens.settings import ReadingSettings
lazy from boldlens.workflow.script_files import decode_sources

start_job(snakemake)
outputs, params, wildcards = snakemake.output, snakemake.params, snakemake.wildcards

recipe = params.recipe
if recipe["trained"]:
    atlas = load_atlas(Path(recipe["trained"], "models", "atlases", f"{wildcards.atlas}.npz"))
else:
    definition = TypeAdapter(AtlasDefinition).validate_json(recipe["definition"])
    sources = decode_sources(recipe["sources"])
    settings = ReadingSettings(**recipe["settings"])
    atlas = resolve_atlas(definition, sources, settings, recipe["custom_names"])
atlas.save(outputs.atlas)
write_table(outputs.regions, pd.DataFrame(atlas.get_region_columns()))
record_identities(outputs)

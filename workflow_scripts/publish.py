"""Copy the current files from the cache to their stable names, and remove outdated ones."""

lazy from pathlib import Path

lazy from filelock import FileLock

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import write_json
lazy from boldlens.results.contents import OutputManifest

start_job(snakemake)
outputs, params, wildcards = snakemake.output, snakemake.params, snakemake.wildcards

results = Path(params.results)
request = params.request
with FileLock(results / "work" / "publish.lock"):  # each target has its own job
    note = OutputManifest(results, params.kind).publish(
        request["sources"], request["identities"], can_archive=wildcards.target != "check"
    )
write_json(outputs.receipt, {"note": note})

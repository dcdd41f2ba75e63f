"""Choose an atlas's window, and list the runs that are too short for it."""

from boldlens.workflow.job import start_job
lazy from boldlens.io.files import read_json, write_json
lazy from boldlens.io.tables import add_label_columns, write_table
lazy from boldlens.results.identities import record_identities
lazy from boldlens.series.screen import choose_window, count_usable_frames
lazy from boldlens.series.store import Timing
lazy from boldlens.settings import Windows
lazy from boldlens.study import exclusions
lazy from boldlens.workflow.script_files import read_screened_runs

start_job(snakemake)
inputs, outputs = snakemake.input, snakemake.output
params, wildcards = snakemake.params, snakemake.wildcards

runs = read_screened_runs(inputs.runs)
used = exclusions.select_used_runs(runs)
timing = choose_window(Timing(**read_json(inputs.timing)), used, Windows(**params.windows))
short = exclusions.find_runs_shorter_than_window(runs, timing).drop(columns="segments")
write_json(outputs.timing, vars(timing))
write_table(outputs.short, add_label_columns(short, atlas=wildcards.atlas))
write_table(
    outputs.frames, used[["subject", "run"]].assign(frames=count_usable_frames(used, timing))
)
record_identities(outputs)

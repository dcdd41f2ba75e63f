"""Read the blocks of `features`, of the study's subjects and of the holdout's."""

lazy import json

from boldlens.workflow.job import start_job
lazy from boldlens.cohort.assembly import open_participants
lazy from boldlens.cohort.features import check_blocks, read_feature_blocks
lazy from boldlens.results.identities import record_identities
lazy from boldlens.settings import Settings
lazy from boldlens.workflow.loading import save_blocks

start_job(snakemake)
outputs, params = snakemake.output, snakemake.params

settings, request = Settings(**params.settings), json.loads(params.request)
study, *holdout = request["observations"]
subject_ids = [key for cohort in (study, *holdout) for key, _ in cohort.values()]
participants = open_participants(settings, subject_ids)
blocks = read_feature_blocks(participants, study, settings, request["grouped_by"])
if not settings.trained:
    check_blocks(blocks, request["tasks"])
save_blocks(outputs.study, blocks)
blocks = (
    read_feature_blocks(participants, holdout[0], settings, request["grouped_by"])
    if holdout
    else {}
)
save_blocks(outputs.holdout, blocks)
record_identities(outputs)

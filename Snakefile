# boldlens: from fMRI files to how well an outcome is predicted, and by which regions.
# docs/workflow.md has the rule graph, and explains the {key} in each output's path.

import os
import sys
from pathlib import Path

from snakemake.utils import min_version

min_version("9.27")

# In a checkout, use the library beside this file, here and in the jobs, installed or not.
source = Path(str(workflow.current_basedir), "src").resolve()
if source.is_dir():
    sys.path.insert(0, str(source))
    paths = [str(source), os.getenv("PYTHONPATH")]
    os.environ.update(PYTHONPATH=os.pathsep.join(filter(None, paths)))


include: "rules/common.smk"  # the settings, the cache, and inputs that several rules share
include: "rules/data.smk"  # find, parcellate, clean and window the runs; measure connectivity
include: "rules/cohort.smk"  # assign folds, select runs, and check the study
include: "rules/fit.smk"  # search, train per fold, and store the models
include: "rules/explain.smk"  # attribute held-out subjects, and run explainers
include: "rules/statistics.smk"  # scores, ANOVA, mixed effects, connections, regions and overlap
include: "rules/holdout.smk"  # the final evaluation on subjects that no step has seen
include: "rules/outcomes.smk"  # score a list of outcomes on one kernel
include: "rules/predict.smk"  # apply a finished study to a new cohort
include: "rules/report.smk"  # figures, the papers' tables and the report
include: "rules/publish.smk"  # the named targets, which copy results to their stable names


rule all:
    """Make and publish all that the study can produce."""
    input:
        publication.get_receipt("all"),

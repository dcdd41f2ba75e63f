"""The record that every layout produces for each run and atlas."""

import re
from dataclasses import dataclass
from pathlib import PurePath

PATH_FIELDS = (
    "path",
    "right",
    "mask",
    "sidecar",
    "confounds",
    "confounds_sidecar",
    "outliers",
    "displacement",
)


@dataclass(frozen=True)
class Source:
    """The files and metadata of one run on one atlas."""

    subject: str
    run: str
    atlas: str  # empty for a dense series, which applies to every atlas
    path: str  # of a GIFTI pair, the left hemisphere
    denoised: bool  # otherwise its confounds are regressed out
    filtered: bool  # otherwise it is band-passed
    sidecar: str = ""  # JSON that states the TR
    listed_tr: float | None = None  # seconds, from runs.tsv
    usual_tr: float | None = None  # seconds, from the data set's documentation; the last fallback
    confounds: str = ""  # a table in fMRIPrep's format, or one of HCP's movement files
    outliers: str = ""  # XCP-D's flags of censored frames
    motion: float | None = None  # mean framewise displacement, if no file provides it
    session: str = ""  # without ses-; empty if the layout names none
    task: str = ""  # if the layout states one that `run` does not
    space: str = ""  # of a volume or a GIFTI pair; empty if nothing states it
    mask: str = ""  # a volume's brain mask
    right: str = ""  # the right hemisphere of a GIFTI pair
    confounds_sidecar: str = ""  # JSON that describes the CompCor columns
    orientation: str = ""  # of a region table, if the tool that wrote it fixes one
    displacement: str = ""  # a file of each frame's displacement
    stack_index: int | None = None  # of its matrix in a file of several, from 1
    fault: str = ""  # the reason why `path`, the only file of this run, is not read

    def is_usable_for_atlas(self, atlas: str) -> bool:
        """Return whether this run provides series for `atlas`."""
        return self.atlas in ("", atlas)

    @property
    def format(self) -> str:
        """One of cifti, nifti, gifti and table; empty for a run that is not read."""
        return "" if self.fault else infer_file_format(self.path)

    @property
    def is_dense(self) -> bool:
        """Whether it has a series per voxel or vertex, and so needs parcellation."""
        return self.format not in ("table", "")

    @property
    def files(self) -> list[str]:
        """The paths of all files that the run depends on."""
        return [path for name in PATH_FIELDS if (path := getattr(self, name))]


def infer_file_format(path: str) -> str:
    """Infer the format from a file name: cifti, nifti, gifti, or table for parcellated data."""
    name = path.lower()
    if re.search(r"\.(dtseries|dscalar|dconn|dlabel)\.nii(\.gz)?$", name):
        return "cifti"
    if name.endswith((".nii", ".nii.gz")) and not re.search(r"\.p(tseries|conn|scalar)\.nii", name):
        return "nifti"
    return "gifti" if name.endswith(".gii") else "table"


def is_hcp_motion(path: str) -> bool:
    """Return whether `path` is an HCP motion file, which provides no nuisance regressors."""
    return PurePath(path).name.startswith("Movement_")


def parse_task_name(run: str) -> str:
    """Parse the task from a run's name. The default is rest."""
    match = re.search(r"(?<=task-)[^_]+|movie|(?<=tfmri_)[a-z]+", run.lower())
    return "rest" if match is None or match[0].startswith("rest") else match[0]

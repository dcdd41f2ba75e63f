"""Small inputs with the real names and headers."""

import json
from functools import cache

import numpy as np
import pandas as pd
from nibabel.cifti2 import ParcelsAxis, SeriesAxis

from boldlens.atlases.build import build_atlas, build_atlas_without_geometry
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.cohort.layouts.hcp import SUFFIXES
from boldlens.io import PROJECT_ROOT
from boldlens.io.cifti import build_surface_axis, write_cifti
from boldlens.settings import load_settings, merge_settings
from boldlens.study.inputs import open_study
from boldlens.study.validation import validate_study

FRAMES = 80
AAL_KEYS = pd.read_csv(PROJECT_ROOT / "resources" / "aal.tsv", sep="\t")["key"].tolist()


def make_settings(**overrides):
    base = {"study": "test", "layout": "table", "label": "sex", "positive": "F", "folds": 2}
    return load_settings(merge_settings(base | {"models": ["tangent"]}, overrides))


def validate_settings(settings):
    """Validate a study as the target `check` does."""
    return validate_study(open_study(settings))


@cache
def build_glasser(name="glasser"):
    return build_atlas(get_atlas_definition(name, make_settings()))


def build_toy_atlas(regions=6):
    return build_atlas_without_geometry(
        "toy", {index + 1: f"area {chr(97 + index)}" for index in range(regions)}
    )


def draw_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).round(4)


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    return path


def write_text_table(path, values, header=None, sep="\t"):
    table = pd.DataFrame(values, columns=header)
    return write_file(
        path, table.to_csv(sep=sep, index=False, header=header is not None, na_rep="n/a")
    )


@cache
def select_one_vertex_per_region():
    return np.sort(np.unique(build_glasser().vertices, return_index=True)[1][1:])


def write_dtseries(path, values=None, tr=0.72, vertices=None, seed=0):
    vertices = select_one_vertex_per_region() if vertices is None else vertices
    values = (
        10_000 + 50 * draw_noise(FRAMES, len(vertices), seed=seed) if values is None else values
    )
    series = SeriesAxis(0, tr, len(values))
    write_cifti(path, values.astype(np.float32), series, build_surface_axis(vertices))
    return path


def write_ptseries(path, values, names, tr):
    brain_models = (
        build_surface_axis(np.array([index, 40_000 + index])) for index in range(len(names))
    )
    parcels = ParcelsAxis.from_brain_models(list(zip(names, brain_models, strict=True)))
    write_cifti(path, values.astype(np.float32), SeriesAxis(0, tr, len(values)), parcels)
    return path


def write_participants(path, ids, id_column="participant_id", **columns):
    columns = columns or {"sex": ["F", "M"] * (len(ids) // 2)}
    table = pd.DataFrame({id_column: ids, **columns})
    return write_file(path, table.to_csv(sep="\t" if path.suffix == ".tsv" else ",", index=False))


def write_hcp_run(directory, subject, run="rfMRI_REST1_LR", release="s1200", **series):
    run_directory = directory / subject / "MNINonLinear" / "Results" / run
    return write_dtseries(run_directory / f"{run}{SUFFIXES.get(release, release)}", **series)


def make_confound_table(frames=FRAMES, seed=0):
    """The columns of fMRIPrep's table that matter here, with its n/a in the first row."""
    moves = ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z"]
    table = pd.DataFrame(
        draw_noise(frames, 6, seed=seed) * np.repeat([0.01, 0.0002], 3), columns=moves
    )
    table = table.join(table.diff().add_suffix("_derivative1"))
    table[["white_matter", "csf"]] = 10_000 + draw_noise(frames, 2, seed=seed + 1)
    steps = table[moves].diff().abs() * np.repeat([1, 50], 3)
    return table.assign(framewise_displacement=steps.sum(axis=1, skipna=False))


def write_hcp_tree(directory, subjects=12, runs=("rfMRI_REST1_LR",), **series):
    ids = [str(100_206 + index) for index in range(subjects)]
    for index, subject in enumerate(ids):
        for run in runs:
            path = write_hcp_run(directory, subject, run, seed=index, **series)
            np.savetxt(
                path.with_name("Movement_Regressors.txt"), 0.01 * draw_noise(FRAMES, 12, seed=index)
            )
    sexes, ages = ["F", "M"] * (subjects // 2), ["22-25", "26-30", "36+"] * (subjects // 3)
    write_participants(directory / "unrestricted.csv", ids, "Subject", Gender=sexes, Age=ages)
    families = [f"5{index}_8{index}" for index in (0, *range(subjects - 1))]
    write_participants(directory / "RESTRICTED.csv", ids, "Subject", Family_ID=families)
    return directory


def write_fmriprep_tree(
    directory, subjects=12, entities=("ses-1_task-rest_run-1",), name="timeseries"
):
    ids = [f"sub-{index + 1:02d}" for index in range(subjects)]
    for index, subject in enumerate(ids):
        for acquisition in entities:
            session = acquisition.split("_")[0] if acquisition.startswith("ses-") else ""
            stem = f"{directory / subject / session / 'func' / subject}_{acquisition}"
            bold = type(directory)(f"{stem}_space-fsLR_den-91k_bold.dtseries.nii")
            write_dtseries(bold, tr=2, seed=index)
            write_file(bold.with_suffix("").with_suffix(".json"), json.dumps({"RepetitionTime": 2}))
            table = make_confound_table(seed=index)
            write_text_table(
                type(directory)(f"{stem}_desc-confounds_{name}.tsv"), table, table.columns
            )
    write_participants(directory / "participants.tsv", ids)
    return directory


def list_xcpd_names():
    """Glasser's regions as in XCP-D's headers."""
    sides = {"R": "Right", "L": "Left"}
    return [sides[name[0]] + name[1:].removesuffix("_ROI") for name in build_glasser().names]


def write_xcpd_tree(directory, subjects=12, suffix="den-91k_seg-Glasser_stat-mean_timeseries.tsv"):
    ids = [f"sub-{index + 1:02d}" for index in range(subjects)]
    for index, subject in enumerate(ids):
        func, stem = directory / subject / "func", f"{subject}_task-rest_run-1"
        write_text_table(
            func / f"{stem}_space-fsLR_{suffix}",
            draw_noise(FRAMES, 360, seed=index),
            list_xcpd_names(),
        )
        write_file(func / f"{stem}_space-fsLR_{suffix[:-3]}json", '{"SamplingFrequency": "TR"}')
        write_file(
            func / f"{stem}_space-fsLR_den-91k_desc-denoised_bold.json", '{"RepetitionTime": 2}'
        )
        write_text_table(func / f"{stem}_outliers.tsv", [0] * FRAMES, ["framewise_displacement"])
        table = make_confound_table(seed=index).fillna(0)
        write_text_table(func / f"{stem}_motion.tsv", table, table.columns)
    write_participants(directory / "participants.tsv", ids)
    return directory


def write_abide_tree(
    directory, subjects=12, subdirectory="Outputs/dparsf/filt_global/rois_aal", atlas="aal"
):
    numbers = [50_003 + index for index in range(subjects)]
    files = [f"{'Pitt' if index % 3 == 0 else 'NYU'}_{n:07d}" for index, n in enumerate(numbers)]
    for index, file in enumerate(files):
        header = [f"#{key}" for key in AAL_KEYS]
        write_text_table(
            directory / subdirectory / f"{file}_rois_{atlas}.1D",
            draw_noise(100, 116, seed=index),
            header,
        )
    write_participants(
        directory / "Phenotypic_V1_0b_preprocessed1.csv",
        [50_002, *numbers],
        "SUB_ID",
        FILE_ID=["no_filename", *files],
        SITE_ID=["PITT", *(file.split("_")[0].upper() for file in files)],
        DX_GROUP=[1, *[1, 2] * (subjects // 2)],
        SEX=[-9999, *[1] * (subjects // 2), *[2] * (subjects // 2)],
    )
    return directory


def write_table_tree(directory, subjects=12, atlas="toy", regions=6, ids=None, sexes=None):
    ids = ids or [f"s{index:02d}" for index in range(subjects)]
    names = list(build_toy_atlas(regions).names if atlas == "toy" else build_glasser().names)
    for index in range(len(ids)):
        write_text_table(
            directory / "series" / f"{index}.tsv", draw_noise(FRAMES, len(names), seed=index), names
        )
    rows = [(subject, "rest", atlas, f"series/{index}.tsv", 2) for index, subject in enumerate(ids)]
    write_text_table(directory / "runs.tsv", rows, ["subject", "run", "atlas", "path", "tr"])
    write_participants(
        directory / "participants.tsv", ids, sex=sexes or ["F", "M"] * (len(ids) // 2)
    )
    return directory

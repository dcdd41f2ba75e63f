"""A corrupted file yields a valid result or a UserError that names it, and never a warning."""

import os
import random
import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from boldlens.cohort.discovery import find_sources
from boldlens.errors import UserError
from boldlens.io.sheets import read_sheet
from boldlens.series.recording import Recording
from boldlens.study.inputs import open_study
from boldlens.study.validation import build_study_atlas
from tests import builders, inputs
from tests.builders import build_glasser, build_toy_atlas, draw_noise, make_settings, write_file
from tests.inputs import (
    build_custom_atlas,
    get_cached_settings,
    make_source,
    read_source,
    write_volume,
)

ROUNDS = int(os.environ.get("BOLDLENS_FUZZ_ROUNDS", "60"))
FRAGMENTS = [b"", b"\n", b"\t", b",", b";", b'"', b"#", b" ", b"-", b"0", b"9" * 12, b"nan", b"inf"]
FRAGMENTS += [b"1e308", b"x", b"\0", b"\xff\xff", b"\xff\x7f", b"\r"]
# The formats reject 50 to 100%. The other edits are harmless, or change one value to another.
MIN_REJECTED_FRACTION = 0.4
SCRUBBING = {"max_displacement": 0.5}
NAMED = pd.DataFrame(draw_noise(8, 6).round(1), columns=build_toy_atlas().names)


def corrupt_bytes(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        offset = rng.randrange(min(len(content), rng.choice([120, 360, 1500, len(content)])))
        fragment = rng.choice([*FRAGMENTS, rng.randbytes(1), rng.randbytes(4)])
        content[offset : offset + rng.choice([len(fragment), len(fragment), 0, 1, 9])] = fragment
    return content[: rng.choice([None] * 5 + [rng.randrange(len(content))])]


def read_table(path):
    source = make_source(path, atlas="own")
    with suppress(UserError):
        read_source(source, build_study_atlas("own", [source], get_cached_settings()))
    return read_source(source, build_toy_atlas())


def write_valid_file(kind, directory):
    """Write a valid file of this `kind`. Return its path and a function that reads it."""
    path = directory / f"a.{kind}"
    if kind in ("csv", "bare.tsv", "matrix.csv"):
        text = {
            "csv": NAMED.to_csv(),
            "bare.tsv": NAMED.to_csv(sep="\t", index=False, header=False),
            "matrix.csv": NAMED.corr().round(2).to_csv(),
        }
        return write_file(path, text[kind]), read_table
    if kind == "edges.csv":
        return write_file(path, NAMED.corr().round(2).stack().to_csv()), read_table
    if kind == "netcc":
        rows = NAMED.corr().round(2).to_csv(sep=" ", index=False, header=False)
        return write_file(path, f"# 6\n# 1\n1 2 3 4 5 6\n# CC\n{rows}"), read_table
    if kind == "conn.mat":
        names = np.array(NAMED.columns, object)
        stack = np.dstack([0.5 * NAMED.corr()] * 2)
        savemat(path, {"Z": stack, "names": names, "names2": names})
        return path, lambda path: read_source(make_source(path, stack_index=2), build_toy_atlas())
    if kind == "names.txt":
        volume = write_volume(directory / "atlas.nii", inputs.make_quadrant_labels())
        write_file(path, "2 b 1 2 3 0\n1 a 1 2 3 0\n4 d 1 2 3 0\n3 c 1 2 3 0\n")
        return path, lambda path: build_custom_atlas(volume, names=path)
    if kind == "fd.txt":
        series = builders.write_text_table(directory / "b.tsv", draw_noise(8, 6))
        source, settings = (
            make_source(series, displacement=str(path)),
            make_settings(cleaning=SCRUBBING),
        )
        write_file(path, "FD\nn/a\n" + "0.1\n" * 7)
        return path, lambda _: read_source(source, build_toy_atlas(), settings)
    if kind == "sessions":
        settings = make_settings(
            data_dir=builders.write_table_tree(directory, 4), missing_values=[-1]
        )
        path = write_file(
            directory / "sub-s01/sub-s01_sessions.tsv", "session_id\tage\nses-1\t20\nses-2\t21\n"
        )
        return path, lambda _: open_study(settings)
    if kind == "npy":
        np.save(path, NAMED)
        return path, read_table
    if kind == "ptseries.nii":
        return builders.write_ptseries(path, NAMED.to_numpy(), NAMED.columns, 2), read_table
    if kind == "dtseries.nii":
        builders.write_dtseries(path, draw_noise(4, 4), 2, np.array([1, 2, 40_000, 40_001]))
        return path, lambda path: read_source(make_source(path), build_glasser())
    if kind in ("nii", "nii.gz"):
        atlas = build_custom_atlas(
            write_volume(directory / "atlas.nii", inputs.make_quadrant_labels())
        )
        return write_volume(path, inputs.simulate_bold(3)), lambda path: read_source(
            make_source(path), atlas
        )
    if kind == "func.gii":
        for side in "RL":
            labels = inputs.write_label_gifti(
                directory / f"{side}.label.gii", [1, 1, 2], {1: "a", 2: "b"}
            )
        atlas, right = (
            build_custom_atlas(labels),
            inputs.write_gifti(directory / "R.func.gii", draw_noise(3, 3)),
        )
        source = make_source(inputs.write_gifti(path, draw_noise(3, 3)), right=str(right))
        return path, lambda _: read_source(source, atlas)
    if kind == "confounds.tsv":
        table = builders.make_confound_table(30)
        series = builders.write_text_table(directory / "b.tsv", draw_noise(30, 6))
        source = make_source(series, confounds=str(path), denoised=False)
        builders.write_text_table(path, table.round(3), table.columns)
        return path, lambda _: read_source(source, build_toy_atlas())
    settings = make_settings(data_dir=builders.write_table_tree(directory, 4), atlases="toy")
    if kind == "runs":
        return directory / "runs.tsv", lambda _: find_sources(settings)
    return directory / "participants.tsv", lambda path: read_sheet(path, ["sex"]).get_column("sex")


def get_data(recording):
    return recording.values if recording.matrix is None else recording.matrix


def assert_valid_recording(recording, original):
    """Assert the invariants that cleaning and the models rely on."""
    data = get_data(recording)
    assert (recording.matrix is None) == (original.matrix is None)
    assert data.shape[1] == get_data(original).shape[1]
    assert np.isfinite(data).all()
    assert np.array_equal(recording.dead, ~data.any(0))
    assert recording.motion is None or np.isfinite(recording.motion)
    if recording.matrix is not None:
        assert np.array_equal(data, data.T)
        assert np.abs(data).max() <= 1
        assert np.array_equal(np.diag(data), ~recording.dead)
    else:
        assert len(data) == len(recording.frames) == len(recording.regressors) >= 2
        assert (np.diff(recording.frames) > 0).all()
        assert np.isfinite(recording.regressors).all()
        assert 0.1 <= recording.tr <= 10


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kind",
    [
        *("csv", "bare.tsv", "matrix.csv", "npy", "ptseries.nii", "dtseries.nii", "nii", "nii.gz"),
        *("func.gii", "confounds.tsv", "runs", "participants", "sessions"),
        *("edges.csv", "netcc", "conn.mat", "names.txt", "fd.txt"),
    ],
)
def test_corrupted_file_yields_valid_result_or_error_naming_it(tmp_path, kind):
    path, read_file = write_valid_file(kind, tmp_path)
    original, content = read_file(path), path.read_bytes()
    # Errors name the glob of the sessions files, and the series if displacements are missing.
    file_pattern = {"sessions": r"_sessions\.tsv", "fd.txt": r"a\.fd\.txt|b\.tsv"}.get(
        kind, re.escape(path.name)
    )
    rng, messages = random.Random(kind), []
    for _ in range(ROUNDS):
        path.write_bytes(corrupt_bytes(content, rng))
        try:
            result = read_file(path)
        except UserError as error:
            messages.append(str(error))
        else:
            if isinstance(original, Recording):
                assert_valid_recording(result, original)
    assert [message for message in messages if not re.search(file_pattern, message)] == []
    assert len(messages) >= MIN_REJECTED_FRACTION * ROUNDS

    if isinstance(original, Recording):  # no cache retains a corrupted file
        path.write_bytes(content)
        assert np.array_equal(get_data(read_file(path)), get_data(original))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "kind", ["npy", "ptseries.nii", "dtseries.nii", "nii", "nii.gz", "func.gii"]
)
def test_truncated_image_or_array_is_always_rejected(tmp_path, kind):
    """A .mat file is omitted: truncated between two variables, it is still valid."""
    path, read_file = write_valid_file(kind, tmp_path)
    content = path.read_bytes()
    for length in np.linspace(0, len(content) - 2, 20, dtype=int):
        path.write_bytes(content[:length])
        with pytest.raises(UserError, match=re.escape(path.name)):
            read_file(path)

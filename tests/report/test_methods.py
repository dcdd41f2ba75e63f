"""The methods describe every step that ran, and no other."""

import re
from dataclasses import replace

import pandas as pd
import pytest

from boldlens.atlases.catalog import read_atlas_registry
from boldlens.models import MODELS
from boldlens.report.methods import render_methods
from boldlens.report.methods.references import Reference
from boldlens.report.results import read_resource
from boldlens.settings import merge_settings
from tests.report.factories import (
    OUTCOMES,
    TIMING,
    as_prediction,
    get_cached_results,
    load_glasser_atlas,
    override_results,
)

RECIPE = {"optimizer": "adamw", "learning_rate": 0.001, "weight_decay": 0.05, "batch_size": 64}
RECIPE |= {"epochs": 40, "epochs_run": 12, "patience": 5, "restore_best": True}


def get_methods_text(results):
    return " ".join(render_methods(results).paragraphs.values())


def test_data_paragraphs_match_expected_text():
    results = get_cached_results()
    ages = results.tables["subjects"]["age"].astype(float)
    text = render_methods(results).paragraphs
    assert text["Participants"] == (
        "We analysed the resting-state fMRI of 150 subjects (75 autism, 75 control) from 2 sites. "
        f"Their mean age was {ages.mean():.1f} years (SD {ages.std():.1f}), and 48 (32%) were "
        "female. The outcome was diagnosis. A run was excluded if its mean framewise displacement "
        "exceeded 0.5 mm, over 50% of its regions had no signal or it was shorter than 25% of the "
        "median run. Of 156 eligible subjects, 6 were excluded (3 autism, 3 control) for "
        "head motion. The classes with the highest and the lowest rate of exclusion were compared "
        "by Fisher's exact test. Mean head motion was tested against the outcome by Welch's t-test."
    )
    assert text["Imaging data and preprocessing"] == (
        "The 150 runs each had 6.0 min of usable data, at a repetition time (TR) of 2 s. "
        "Region time "
        "series were linearly detrended, high-pass filtered at 0.008 Hz (zero-phase second-order "
        "Butterworth) and z-scored."
    )
    assert text["Parcellation"] == "We used the atlas toy with 6 regions."


@pytest.mark.parametrize("kind", OUTCOMES)
def test_statistics_depend_on_outcome_type(kind):
    text = get_methods_text(get_cached_results(kind))
    is_categorical = kind != "continuous"
    assert ("(AUROC)" in text) == ("Platt scaling" in text) == is_categorical
    assert ("Pearson's r between" in text) == ("Tangent, the baseline, was a ridge" in text)
    assert ("L2-penalised logistic regression (C = 1)" in text) == is_categorical
    assert ("each class against the rest" in text) == (kind == "several")
    assert ("t = 3.1 in each direction" in text) == (kind != "several")
    assert (
        "Wilson's method" if is_categorical else "Fisher's z, with the variance multiplied by 2.5"
    ) in text
    assert "Holm's method for 2 analyses" in text
    assert "95% intervals came from a jackknife over subjects" in text
    assert "stratified 2-fold cross-validation over subjects." in text
    assert "We checked the results against age, head motion, sex and site." in text
    assert "The primary analysis was that of the first listed model: Ridge on toy." in text
    for absent in ("gradient times input", "PyTorch", "Windows", "permuted", "rotations", "ComBat"):
        assert absent not in text


ABIDE = {"layout": "abide"}
CASES = [
    ({"layout": "hcp"}, {}, "Human Connectome Project (Van Essen et al., 2013)"),
    (
        {"layout": "fmriprep"},
        {"spaces": ["MNI152NLin6Asym"]},
        "2019). We read them in MNI152NLin6A",
    ),
    ({"layout": "xcpd"}, {"censored": True}, "Frames that XCP-D had censored were left out."),
    ({"layout": "halfpipe"}, {}, "with HALFpipe (Waller et al., 2022)"),
    ({"layout": "simulated"}, {}, "simulated, with a rhythm effect planted"),
    (ABIDE, {}, "Autism Brain Imaging Data Exchange I, ABIDE (Di Martino et al., 2014)"),
    (
        ABIDE,
        {"pipelines": {"toy": "dparsf/filt_global"}, "filtered": [True]},
        "DPARSF pipeline, with band-pass filtering (0.01 to 0.1 Hz) and with global signal",
    ),
    (
        ABIDE,
        {"pipelines": {"toy": "cpac/nofilt_noglobal"}},
        "C-PAC pipeline, without band-pass filtering and without global signal regression.",
    ),
    ({"select": {"site": ["north", "south"]}}, {}, "selected by site (north or south)."),
    ({"shuffle_labels": True}, {}, "Outcomes were shuffled"),
    ({"quality": {"max_motion": None}}, {}, "A run was excluded if over 50%"),
    ({}, {"per_session": True}, "with each person's sessions in one fold"),
    ({}, {"filtered": [True]}, "were linearly detrended and z-scored."),
    ({}, {"filtered": [False, True]}, "unless they had been filtered before"),
    ({"cleaning": {"band": [0.01, 0.1]}}, {}, "band-pass filtered from 0.01 to 0.1 Hz"),
    ({"cleaning": {"harmonics": 3}}, {}, "regressed on the 3 slowest sine-cosine pairs"),
    ({"cleaning": {"confounds": ["csf"]}}, {"denoised": [False]}, "nuisance signals (csf)"),
    (
        {"cleaning": {"strategy": "scrubbing+gsr"}},
        {"denoised": [False]},
        "scrubbing strategy (Wang et al., 2024) with global signal regression",
    ),
    ({}, {"formats": ["nifti"]}, "the mean over its voxels with signal"),
    ({"folds": "site"}, {}, "leave-one-site-out cross-validation over 2 sites"),
    ({"fold_file": "folds.tsv"}, {}, "on 2 predefined folds"),
    ({}, {"grouped_by": "family"}, "cluster of subjects who shared a value of family in one fold"),
    ({}, {"grouped_by": "family"}, "a jackknife over clusters"),
    ({"confounds": {"remove": ["motion"]}}, {}, "We regressed head motion out of the features"),
    ({"confounds": {"harmonise": True}}, {}, "by ComBat (Johnson et al., 2007)"),
    ({"search": {"trials": 20}}, {}, "by 20 trials of a tree-structured Parzen estimator"),
    ({"model_settings": {"ridge": {"penalty": 3}}}, {}, "with a penalty of 3."),
    ({"model_settings": {"tangent": {"penalty": 4}}}, {}, "(C = 0.25)"),
    ({"training": {"threshold": 0.5}}, {}, "The decision threshold was 0.5."),
    ({"training": {"calibrate": False}}, {}, "threshold was set on held-out training subjects"),
    ({"protocol": "published"}, {}, "let the test subjects choose the epoch"),
    ({"models": ["ridge", "ensemble"]}, {}, "An ensemble averaged the log-odds"),
    ({"explainers": ["lime"]}, {}, "by LIME, and models were retrained on the top 30"),
    ({"architectures": {"experiments": ["durations"]}}, {}, "we also cropped the runs"),
    ({"statistics": {"nbs_threshold": 2.5}}, {}, "beyond t = 2.5"),
    (
        {"models": ["ridge", "svm"], "custom_models": {"svm": {"class": "sklearn.svm.SVC"}}},
        {},
        "svm was a model of our own (sklearn.svm.SVC) on tangent-space connectivity.",
    ),
]


@pytest.mark.parametrize(
    ("settings", "data", "sentence"), CASES, ids=[case[2][:30] for case in CASES]
)
def test_step_is_described_only_if_it_ran(settings, data, sentence):
    assert sentence in get_methods_text(override_results(get_cached_results(), settings, data))
    assert sentence not in get_methods_text(get_cached_results())


def test_sentences_follow_from_tables():
    results = get_cached_results()
    tables = results.tables
    pairs = pd.DataFrame({"subject": "a", "other": ["b", "c"], "kind": ["one scan", "one person"]})
    repeats = tables["performance"]["model"].map({"ridge": 10, "tangent": 1})
    text = get_methods_text(
        override_results(
            results,
            duplicates=pairs,
            runs=tables["runs"].assign(tr=[2.0] * 149 + [3.0]),
            performance=tables["performance"].assign(repeats=repeats),
            chance=tables["chance"].assign(test=["permutation", "approximate permutation"]),
            learning_curve=pd.DataFrame({"share": [0.5, 1]}),
            overlap_tests=pd.DataFrame({"overlap": [1]}),
        )
    )
    for sentence in (
        "found 1 pair of identical scans",
        "one person under two identifiers, in 1 case",
        "a median of 6.0 min (range 6.0 to 9.0) of usable data",
        "resampled to a TR of 2 s",
        "run 10 times for Ridge and once for Tangent",
        "For Ridge, the whole cross-validation was refitted on each",
        "Learning curves used 50% and 100%",
        "tested against 1,000 random rotations",
    ):
        assert sentence in text
    assert "Head motion was not measured" in get_methods_text(get_cached_results(has_motion=False))
    assert "framewise displacement" not in get_methods_text(get_cached_results(has_motion=False))


def test_matrix_input_has_no_cleaning_steps():
    text = get_methods_text(
        replace(get_cached_results(), timings={"toy": TIMING | {"matrices": True}})
    )
    assert "The data were 150 connectivity matrices" in text
    assert not re.search("filtered|z-scored|autocorrelation", text)


def test_every_model_and_network_training_is_described():
    results = replace(
        override_results(get_cached_results(), {"models": list(MODELS)}), recipes={"fxpnet": RECIPE}
    )
    text = get_methods_text(results)
    for model in MODELS.values():
        assert re.search(rf"{model.title}(, the baseline,)? was an? |CPM was connectome", text)
    assert (
        "FXP-Net was trained with AdamW (learning rate 0.001, weight decay 0.05, batches "
        "of 64) for "
        "up to 40 epochs, with 15% of the training subjects set aside to choose the epoch and to "
        "calibrate it."
    ) in text
    assert "Windows had 64 frames at steps of 32" in text
    assert re.search(r"For FXP-Net, .*, a region's attribution was its gradient times input", text)
    assert "PyTorch" in text


@pytest.mark.parametrize("is_labelled", [True, False])
def test_prediction_omits_cross_validation(is_labelled):
    paragraphs = render_methods(
        as_prediction(get_cached_results(), is_labelled=is_labelled)
    ).paragraphs
    assert paragraphs["Application to the new cohort"].startswith(
        "The models had been trained on 100 subjects in the study first (boldlens 0.2.0)"
    )
    assert not {"Cross-validation", "Regions", "Connections"} & set(paragraphs)
    assert ("Performance" in paragraphs) == ("Confounds" in paragraphs) == is_labelled


@pytest.mark.parametrize("name", read_atlas_registry())
def test_atlas_citation_matches_registry(name):
    citation = read_atlas_registry()[name]["citation"]
    results = get_cached_results()
    provenance = merge_settings(results.provenance, {"atlases": {name: {"citation": citation}}})
    atlases = {name: replace(load_glasser_atlas(), name=name)}
    results = replace(results, atlases=atlases, provenance=provenance, tables=results.tables)
    text = render_methods(results).paragraphs["Parcellation"]
    for author, year in re.findall(r"([\w-]+) et al\. \((\d+)\)", citation):
        assert f"{author} et al., {year}" in text


def test_reference_list_matches_citations():
    methods = render_methods(override_results(get_cached_results(), ABIDE))
    cited = set(
        re.findall(r"(?:\(|; )([A-Z][^();]+?, \d{4})", " ".join(methods.paragraphs.values()))
    )
    assert cited == {reference.citation for reference in methods.references}
    assert len(re.findall(r"^@\w+\{", methods.bibtex, re.MULTILINE)) == len(cited)
    assert (
        "Molecular Psychiatry, 19, 659\N{EN DASH}667. https://doi.org/10.1038/mp.2013.78"
        in methods.text
    )


def test_every_reference_is_complete_and_valid_bibtex():
    references = [Reference(key, fields) for key, fields in read_resource("references").items()]
    assert [reference.key for reference in references if not reference.link] == ["liu2024"]
    assert len({reference.citation for reference in references}) == len(references)
    for reference in references:
        assert reference.bibtex.isascii()
        assert reference.bibtex.count("{") == reference.bibtex.count("}")
        assert not re.search(r"(?<!\\)[&%#]", reference.bibtex)
        assert reference.key.endswith(str(reference.fields["year"]))

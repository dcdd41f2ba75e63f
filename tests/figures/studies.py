"""Factories of synthetic figure inputs, whose tables are computed by the production code."""

from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.text import Text

from boldlens.cohort.outcome import create_outcome
from boldlens.figures.inputs import FigureInputs
from boldlens.stats.chance import PermutationScheme
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.motion import compare_motion
from boldlens.study import exclusions, scoring
from tests import builders

SUBJECT_COUNT = 60
CLASSES = {"two": ("control", "patient"), "several": ("a b", "c d", "e f"), "continuous": ()}
FIGURE_SETTINGS = builders.make_settings(figures={"dpi": 50}).figures


@cache
def make_scored_inputs(kind) -> FigureInputs:
    """Build a study with two repeats of two models, of which the first scores higher."""
    outcome = create_outcome("Score", CLASSES[kind])
    rng = np.random.default_rng(0)
    labels = (
        np.arange(SUBJECT_COUNT) % outcome.output_count
        if outcome.classes
        else rng.normal(size=SUBJECT_COUNT)
    )
    subjects = pd.DataFrame(
        {"subject": [f"s{index}" for index in range(SUBJECT_COUNT)], "label": labels}
    )
    subjects = subjects.assign(
        group=range(SUBJECT_COUNT),
        site=np.repeat(["north", "south"], SUBJECT_COUNT // 2),
        sex=rng.choice(["female", "male"], SUBJECT_COUNT),
        age=rng.integers(20, 60, SUBJECT_COUNT).astype(str),
        motion=rng.uniform(0.05, 0.3, SUBJECT_COUNT),
        **{"class": [outcome.classes[index] for index in labels] if outcome.classes else ""},
    )
    targets = outcome.encode_targets(labels)
    parts = []
    for model, seed in product(("ridge", "cpm"), (1, 2)):
        noise = rng.normal(size=targets.shape) * (0.5 if model == "ridge" else 2)
        values = outcome.apply_inverse_link(targets - targets.mean(0) + noise)
        keys = {"atlas": "toy", "model": model, "run": "all", "protocol": "default", "seed": seed}
        rows = subjects[["subject", "label"]].assign(**keys, fold=np.arange(SUBJECT_COUNT) // 30)
        parts.append(
            rows.assign(**outcome.build_prediction_columns(values, targets.mean(0)), trained_on=48)
        )
    predictions = pd.concat(parts, ignore_index=True)
    jackknife = Jackknife(subjects, outcome, 0.05)
    null = pd.DataFrame({"atlas": "toy", "model": "ridge", "value": rng.uniform(0.4, 0.6, 39)})
    covariates = {"toy": subjects.set_index("subject")[["motion"]]}
    cpm_predictions = predictions[predictions["model"] == "cpm"]
    tables = scoring.build_score_tables(
        predictions,
        cpm_predictions,
        null,
        subjects,
        covariates,
        jackknife,
        PermutationScheme(99, 0),
        "ridge",
    )
    runs = subjects.assign(atlas="toy", reason="", dead_regions=0)
    tables |= {
        "predictions": outcome.decode_class_names(predictions),
        "permutations": scoring.tabulate_permutations(null, tables["chance"], outcome),
        "learning_curve": scoring.tabulate_learning_curve(
            predictions, cpm_predictions.assign(model="ridge", share=0.5, trained_on=24), jackknife
        ),
        "subjects": subjects,
        "excluded": pd.DataFrame(columns=exclusions.EXCLUDED_COLUMNS),
        "losses": exclusions.tabulate_exclusion_counts(runs, subjects),
        "motion": compare_motion(subjects, outcome),
    }
    return FigureInputs(tables, {"toy": builders.build_toy_atlas()}, outcome, ["ridge", "cpm"])


def replace_tables(inputs, **tables) -> FigureInputs:
    return replace(inputs, tables=inputs.tables | tables)


def make_region_inputs(atlas, planted, effect=0.6, above_chance=True) -> FigureInputs:
    """Build a study in which the regions named in `planted` are significant."""
    is_planted = np.isin(atlas.names, planted)
    keys = {"atlas": atlas.name, "model": "ridge"}
    regions = pd.DataFrame(atlas.get_region_columns()).assign(
        **keys,
        level="decision",
        effect=np.where(is_planted, effect, -0.01),
        effect_low=lambda table: table["effect"] - 0.1,
        effect_high=lambda table: table["effect"] + 0.1,
        rank=lambda table: table["effect"].rank(method="first", ascending=False),
        significant=is_planted & above_chance,
        direction=np.where(is_planted & above_chance, "lower connectivity", ""),
    )
    tables = {
        "regions": regions.sort_values("rank"),
        "chance": pd.DataFrame([keys | {"auroc": 0.8, "above_chance": above_chance}]),
        "confounds": pd.DataFrame([keys | {"ruled_out": True}]),
    }
    return FigureInputs(tables, {atlas.name: atlas}, create_outcome("Group", CLASSES["two"]))


def get_figure_text(figure):
    """Join all text in a figure, with white space collapsed."""
    return " | ".join(" ".join(text.get_text().split()) for text in figure.findobj(Text))

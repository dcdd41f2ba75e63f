"""Factories for `Results`: synthetic predictions, scored by the real statistics."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from PIL import Image

from boldlens import __version__
from boldlens.atlases.build import build_atlas, build_atlas_without_geometry
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.cohort.covariates import build_covariates
from boldlens.cohort.outcome import create_outcome
from boldlens.io.tables import add_label_columns
from boldlens.report.results import Results
from boldlens.settings import load_settings, merge_settings
from boldlens.stats import performance
from boldlens.stats.chance import PermutationScheme
from boldlens.stats.demographics import build_demographics_table
from boldlens.stats.jackknife import Jackknife
from boldlens.stats.motion import compare_motion
from boldlens.stats.score_reference import build_references
from boldlens.study import exclusions, scoring, shift, trust
from boldlens.study.registry import EVIDENCE_KINDS, Matches
from boldlens.study.verdict import list_interpretable_models

OUTCOMES = {
    "two": create_outcome("diagnosis", ("control", "autism")),
    "several": create_outcome("diagnosis", ("control", "autism", "ADHD")),
    "continuous": create_outcome("IQ"),
}
SETTINGS = {"study": "example", "layout": "table", "data_dir": "data", "label": "diagnosis"}
SETTINGS |= {"statistics": {"permutations": 199}, "atlases": ["toy"], "folds": 2}
VERSIONS = dict.fromkeys(["python", "snakemake", "torch", "numpy", "scipy", "scikit-learn"], "1.0")
DATA_PROVENANCE = {
    "formats": ["table"],
    "filtered": [False],
    "denoised": [True],
    "grouped_by": None,
}
DATA_PROVENANCE |= {"per_session": False, "restricted": [], "spaces": [], "pipelines": {}}
DATA_PROVENANCE |= {"censored": False, "relative_rms": False}
TOY_LABELS = ["Temporal_Inf_R", "Thalamus_L", "Insula_L", "Insula_R", "Precuneus_L", "Angular_R"]
TIMING = {"tr": 2.0, "window": 64, "step": 32, "matrices": False}


def make_toy_atlas(names=TOY_LABELS):
    atlas = build_atlas_without_geometry("toy", dict(enumerate(names, 1)))
    return replace(atlas, networks=np.resize(["Default", "Subcortex"], len(names)))


@cache
def load_glasser_atlas():
    return build_atlas(get_atlas_definition("glasser379", load_settings(SETTINGS)))


@cache
def get_cached_results(kind="two", **options):
    """Call `make_results`, and cache the result across tests."""
    return make_results(kind, **options)


def make_results(
    kind="two",
    ridge=1.5,
    tangent=1.5,
    confounded=False,
    has_motion=True,
    subject_count=150,
    excluded_count=6,
    atlas=None,
    significant=2,
    outcome=None,
):
    """Make the results of a synthetic study.

    `ridge` and `tangent` are the models' signal strengths; None omits a model. If `confounded`, the
    predictions follow motion instead of the outcome. The first `lost` subjects are excluded for
    motion. The first `significant` regions, edges and network pairs are significant.
    """
    outcome = outcome or OUTCOMES[kind]
    atlas = atlas or make_toy_atlas()
    rng = np.random.default_rng(1)
    signals = {"ridge": ridge, "tangent": tangent}
    signals = {name: signal for name, signal in signals.items() if signal is not None}
    settings = load_settings(SETTINGS | {"models": list(signals), "atlases": [atlas.name]})
    participants, runs = _simulate_cohort(
        outcome, subject_count + excluded_count, excluded_count, confounded, has_motion, atlas, rng
    )
    analysed = exclusions.tabulate_used_subjects(runs, participants)
    participant_data = {
        name: analysed.set_index("subject")[name].to_dict() for name in ("site", "sex", "age")
    }
    covariates = {atlas.name: build_covariates(participant_data, exclusions.select_used_runs(runs))}
    folds = participants[excluded_count:].assign(
        seed=settings.seed, fold=np.arange(subject_count) // 6 % 2 + 1
    )

    predictor = outcome.encode_targets(analysed["label"].to_numpy())
    if confounded:
        slopes = np.linspace(-1, 1, outcome.width) if outcome.width > 1 else np.ones(1)
        predictor = analysed[["motion"]].to_numpy() * slopes
    predictor = (predictor - predictor.mean(0)) / predictor.std(0).max()
    noise = rng.normal(size=predictor.shape)
    predictions = pd.concat(
        add_label_columns(
            _make_predictions(signal * predictor / 2 + noise, folds, outcome), model=name
        )
        for name, signal in signals.items()
    ).assign(atlas=atlas.name, run="all", protocol="default")
    confound_predictions = scoring.predict_confound_baseline(covariates, folds, outcome)
    jackknife = Jackknife(participants, outcome, 0.05)
    permutations = PermutationScheme(199, 0)
    primary_model = next(iter(signals))
    tables = scoring.build_score_tables(
        predictions,
        confound_predictions,
        None,
        participants,
        covariates,
        jackknife,
        permutations,
        primary_model,
    )
    interpretable = list_interpretable_models(tables["chance"], tables["confounds"])
    tables |= {
        "subjects": analysed,
        "runs": exclusions.select_used_runs(runs),
        "excluded": runs[:excluded_count].assign(models="", lost=True),
        "duplicates": pd.DataFrame(columns=["subject", "other", "kind"]),
        "losses": exclusions.tabulate_exclusion_counts(runs, participants),
        "motion": compare_motion(analysed, outcome),
        "demographics": build_demographics_table(analysed, outcome).fillna({"level": ""}),
        "predictions": predictions,
        "by_fold": performance.score_folds(predictions, outcome),
        "regions": pd.concat(
            _make_region_table(
                atlas, name, significant * ((atlas.name, name) in interpretable), outcome
            )
            for name in signals
        ),
        **_make_connection_tables(
            atlas, significant * bool(interpretable), len(outcome.classes) > 2
        ),
    }
    provenance = {
        "settings": settings.model_dump(mode="json"),
        "versions": VERSIONS | {"boldlens": __version__},
        "data": DATA_PROVENANCE,
        "atlases": {atlas.name: {"citation": "", "terms": ""}},
        "absent": {"overlap": "it takes 2 or more `atlases` with a known place in the brain"},
    }
    return Results(
        tables,
        {atlas.name: atlas},
        outcome,
        list(signals),
        provenance=provenance,
        timings={atlas.name: TIMING},
    )


def override_results(results, settings=None, data=None, **tables):
    """Copy `results` with overrides for its settings, data provenance or tables."""
    provenance = merge_settings(
        results.provenance, {"settings": settings or {}, "data": data or {}}
    )
    models = [
        name for name in provenance["settings"]["models"] if name not in ("ensemble", "confounds")
    ]
    return replace(results, provenance=provenance, tables=results.tables | tables, models=models)


def with_second_atlas(results, **overrides):
    """Add atlas B and an all-atlas model by copying toy's rows. `overrides` sets B's columns."""
    tables = {}
    for name in ("performance", "chance", "confounds", "confound_checks", "class_pairs"):
        tables[name] = results.tables[name].assign(atlas="all")
    for name in (*tables, "regions", "edges", "networks", "components"):
        first = results.tables[name]
        second = first.assign(atlas="b", **overrides.get(name, {}))
        tables[name] = pd.concat([first, second, tables.get(name)], ignore_index=True)
    pairs = results.tables["differences"]
    tables["differences"] = pd.concat([pairs, pairs.assign(model_atlas="all")], ignore_index=True)
    atlases = results.atlases | {"b": replace(make_toy_atlas(), name="b", title="B")}
    return replace(override_results(results, **tables), atlases=atlases)


def as_prediction(results, age=20.0, offset=0.0, is_labelled=True, shift_size=0):
    """Turn a study into a prediction. `age` is the training mean; `offset` biases calibration."""
    outcome = results.outcome
    tables = dict(results.tables)
    predictions = tables["predictions"].assign(seen=False)
    if outcome.classes:
        predictions["predicted_class"] = np.array(outcome.classes)[predictions["predicted"]]
    manifest = {
        "atlases": {"toy": {"covariates": {"age": [100, age, 5.0]}}},
        "predictions": shift.compute_prediction_moments(predictions, outcome),
    }
    ages = {"toy": tables["subjects"][["age"]].astype(float)}
    tables |= {
        "predictions": predictions,
        "shift": shift.build_shift_table(manifest, ages, {}, predictions, outcome),
    }
    references = build_references(predictions, outcome)
    if shift_size:
        scores = outcome.apply_link(predictions[outcome.columns].to_numpy()) + shift_size
        predictions[outcome.columns] = outcome.apply_inverse_link(scores)
    tables["predictions"], tables["trust"] = trust.assess_predictions(
        predictions, references, pd.Series(dtype=bool), outcome, results.settings
    )
    tables["known_subjects"] = Matches(pd.DataFrame(), pd.Series(), EVIDENCE_KINDS).summarize()
    column = "probability" if outcome.classes else "predicted"
    tables["calibration"] = tables["calibration"].assign(
        **{column: tables["calibration"][column] + offset}
    )
    for name in ("regions", "edges", "networks", "components", "by_fold"):
        del tables[name]
    if not is_labelled:
        scores = ("performance", "chance", "differences", "confounds", "confound_checks", "sites")
        tables |= {name: tables[name][:0] for name in (*scores, "subgroups", "calibration")}
        tables["subjects"] = tables["subjects"].assign(**{"label": np.nan, "class": ""})
        tables["demographics"] = build_demographics_table(tables["subjects"], outcome).fillna(
            {"level": ""}
        )
    trained = {"trained": {"study": "first", "boldlens": "0.2.0", "subjects": 100}}
    return replace(
        results, tables=tables, is_prediction=True, provenance=results.provenance | trained
    )


def _simulate_cohort(outcome, count, excluded_count, confounded, has_motion, atlas, rng):
    indices = np.arange(count)
    labels = indices % len(outcome.classes) if outcome.classes else rng.normal(100, 15, count)
    participants = pd.DataFrame(
        {"subject": [f"sub-{index:05}" for index in indices], "label": labels, "group": indices}
    )
    participants["class"] = np.array(outcome.classes)[labels] if outcome.classes else ""
    participants["site"] = np.where(indices // 12 % 2, "north", "south")
    participants["sex"] = "male"
    participants.loc[indices // 6 % 3 == 0, "sex"] = "female"
    participants["age"] = rng.uniform(10, 30, count).round(1).astype(str)
    motion_shift = (labels - labels.mean()) / labels.std() * confounded
    motion = np.where(
        indices < excluded_count, 0.9, 0.2 + 0.03 * (motion_shift + rng.normal(size=count))
    )
    runs = participants[["subject"]].assign(run="rest", atlas=atlas.name, frames=180.0, tr=2.0)
    reasons = np.where(
        indices < excluded_count, "motion: 0.90 mm, above `quality.max_motion` (0.5)", ""
    )
    return participants, runs.assign(
        motion=motion if has_motion else np.nan, dead_regions=0.0, reason=reasons
    )


def _make_predictions(scores, folds, outcome):
    values = outcome.apply_inverse_link(scores) if outcome.classes else 100 + 6 * scores
    columns = outcome.build_prediction_columns(
        values, outcome.encode_targets(folds["label"].to_numpy()).mean(0)
    )
    return folds[["seed", "fold", "subject", "label"]].assign(**columns)


def _make_region_table(atlas, model, significant, outcome):
    """The decision level is tested, and the prototype level is not."""
    rank = np.arange(len(atlas)) + 1
    table = add_label_columns(
        pd.DataFrame(atlas.get_region_columns()), atlas=atlas.name, model=model
    )
    rank = rank if model == "ridge" else rank[::-1]
    effect = 0.4 / np.sqrt(rank)
    is_significant = rank <= significant
    table = table.assign(rank=rank, salience_rank=rank, salient=rank <= 3, partners="")
    table = table.assign(evidence=effect, vote_ratio=1 / rank, direction="").sort_values("rank")
    tested = pd.DataFrame(
        {"effect": effect, "effect_low": effect - 0.1, "effect_high": effect + 0.1}
    )
    tested = tested.assign(p_fdr=np.where(is_significant, 0.002, 0.3), significant=is_significant)
    decision = table.join(tested).assign(level="decision")
    if len(outcome.classes) <= 2:  # several classes have no direction
        decision.loc[decision["significant"], "direction"] = "lower connectivity"
        partner = f"{decision['name'].iloc[-1]} (lower: -0.10 against 0.20)"
        decision.loc[decision["significant"], "partners"] = partner
    return pd.concat([decision, table.assign(level="prototype")], ignore_index=True)


def _make_connection_tables(atlas, significant, is_unsigned):
    def add_test_results(table):
        rank = np.arange(len(table)) + 1
        sign = 1 if is_unsigned else -1
        p = np.where(rank <= significant, 0.002, 0.3)
        table = table.assign(
            effect=sign * 0.3 / rank**0.2, t=sign * 5 / rank**0.2, p_fdr=p, p_fwe=p
        )
        return add_label_columns(table.assign(significant=p < 0.05), atlas=atlas.name)

    b, a = np.tril_indices(len(atlas), -1)
    edges = {"region_a": atlas.names[a], "region_b": atlas.names[b]}
    edges |= {"key_a": atlas.keys[a], "key_b": atlas.keys[b], "component": 1}
    networks = np.unique(atlas.networks)
    first, second = np.triu_indices(len(networks))
    pairs = {"network_a": networks[first], "network_b": networks[second]}
    component = {"atlas": atlas.name, "component": 1, "edges": 4, "regions": 5, "p": 0.01}
    component |= {"direction": "any" if is_unsigned else "negative"}
    return {
        "edges": add_test_results(pd.DataFrame(edges)),
        "networks": add_test_results(pd.DataFrame(pairs)),
        "components": pd.DataFrame([component | {"significant": bool(significant)}]),
    }


def write_figure_files(png_path, size=(30, 20)):
    """Write a blank PNG, and stand-ins for its vector files."""
    Image.new("RGB", size).save(png_path, dpi=(300, 300))
    png_path.with_suffix(".pdf").write_bytes(b"%PDF-1.4 figure")
    png_path.with_suffix(".svg").write_bytes(b"<svg>figure</svg>")
    return png_path

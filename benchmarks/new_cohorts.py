"""What `predict` promises in a new cohort: coverage, the test of shift, and centring."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from benchmarks import simulation
from benchmarks.cohorts import load_abide
from benchmarks.measure import Result, format_fields
from boldlens.api import arrays
from boldlens.api.subjects import create_position_ids
from boldlens.cohort.folds import assign_folds
from boldlens.cohort.outcome import Outcome, create_outcome
from boldlens.io.tables import add_label_columns
from boldlens.models import MODELS
from boldlens.models.table_ridge import create_table_features
from boldlens.stats.score_reference import References, build_references
from boldlens.study import predicting, trust
from boldlens.study.registry import Matches, Signatures
from boldlens.training.connectivity_dataset import ConnectivityDataset, compute_connectivity_dataset
from boldlens.training.fits import ALL_SUBJECTS, POOLED, Fit
from boldlens.training.fitted_model import FittedModel
from boldlens.training.solver import Solver
from boldlens.training.splits import CrossValidation

_SETTINGS = arrays.build_array_settings("ridge", {"seeds": 2, "quality": {"max_motion": None}})
_MIN_SITE_SUBJECTS = 55
_OFFSET_SDS = 2
_DRAW_COUNT = 200


@dataclass(frozen=True)
class _StoredRidge:
    model: FittedModel
    references: References

    @classmethod
    def fit(cls, data: ConnectivityDataset, labels: pd.Series, outcome: Outcome) -> _StoredRidge:
        subjects = pd.DataFrame({"subject": labels.index, "label": labels.to_numpy()})
        folds = assign_folds(subjects.assign(group=subjects.index), outcome, _SETTINGS)
        keys = [
            *folds[["fold", "seed"]].drop_duplicates().to_numpy(),
            (ALL_SUBJECTS, _SETTINGS.seed),
        ]
        cv = CrossValidation(outcome, folds, _SETTINGS)
        solver = Solver(MODELS["ridge"], data.select_subjects(labels.index), cv)
        *results, whole = solver.run([Fit("a", "ridge", int(k), int(seed)) for k, seed in keys])
        predictions = pd.concat(result.predictions for result in results)
        assert whole.trained
        return cls(whole.trained, build_references(predictions, outcome))

    def predict(
        self, data: ConnectivityDataset, labels: pd.Series, offset: float = 0, centers: bool = False
    ) -> tuple[pd.DataFrame, pd.Series]:
        """Return the predictions and their row of trust.tsv. `offset` is in SDs of the scores."""
        outcome, calibration = self.model.outcome, self.model.calibration
        sd = np.sqrt(self.references["a"]["ridge"][POOLED]["covariance"][0][0])
        shifted = np.add(calibration.offset, offset * sd * np.eye(outcome.width)[0]).tolist()
        model = replace(self.model, calibration=replace(calibration, offset=shifted))
        matches, covariates = (
            Matches.create_empty([_SETTINGS.seed]),
            pd.DataFrame(index=labels.index),
        )
        table = predicting.predict_scores(
            [model], data.select_subjects(labels.index), matches, covariates
        )
        if centers:
            table = trust.center_predictions(table, self.references, "a", "ridge", outcome)
        table = add_label_columns(table, atlas="a", model="ridge")
        table, assessment = trust.assess_predictions(
            table.assign(label=table["subject"].map(labels)),
            self.references,
            pd.Series(dtype=bool),
            outcome,
            _SETTINGS,
        )
        return table, assessment.iloc[0]


def benchmark_new_sites(directory: Path) -> Iterator[Result]:
    """Leave out each large ABIDE site, and a random quarter of the other sites' subjects."""
    cohort = load_abide("aal90")
    ids = create_position_ids(len(cohort))
    cleaned = arrays.clean_arrays(
        arrays.parse_subject_runs(cohort.series),
        cohort.arguments["tr"],
        arrays.build_confound_table(None, ids),
        _SETTINGS,
        find_duplicates=True,
    )
    data = compute_connectivity_dataset(cleaned.series, "log_covariance")
    signatures = Signatures("a", cleaned.signature_subjects, cleaned.signatures)
    table = cohort.subjects.set_axis(ids).loc[data.examples["subject"]]
    counts, rows = table["site"].value_counts(), {}
    for seed, site in enumerate(counts.index[counts >= _MIN_SITE_SUBJECTS]):
        new, others = table[table["site"] == site], table[table["site"] != site]
        within = others.sample(frac=0.25, random_state=seed)
        training = others.drop(within.index)
        autism = _StoredRidge.fit(data, training["autism"], create_outcome("y", ("a", "b")))
        age = _StoredRidge.fit(data, training["age"], create_outcome("y"))
        mean, limit = trust.fit_outlier_limit(signatures, training.index)
        is_unlike = trust.compute_signature_distances(signatures, mean) > limit
        row = {}
        for name, subjects in (("within", within), ("at the site", new)):
            row[f"sets {name}"] = autism.predict(data, subjects["autism"])[1].observed_coverage
            row[f"intervals {name}"] = age.predict(data, subjects["age"])[1].observed_coverage
            row[f"flagged {name}"] = is_unlike[subjects.index].mean()
        for name, offset, centers in (
            ("accuracy within", 0, False),
            ("with an offset", _OFFSET_SDS, False),
            ("centred", _OFFSET_SDS, True),
        ):
            predictions, _ = autism.predict(data, within["autism"], offset, centers)
            row[name] = balanced_accuracy_score(predictions["label"], predictions["predicted"])
        rows[site] = row
    summary = pd.DataFrame(rows).T
    summary.loc["mean"] = summary.mean()
    for site, row in summary.map("{:.1%}".format).iterrows():
        yield Result("new_sites", note=format_fields(str(site), row.to_dict()))


def benchmark_shift_errors(directory: Path) -> Iterator[Result]:
    """Measure how often decisions are withheld, with planted effects on real connectivity."""
    features = simulation.load_background().features
    designs = ["two classes 1:1", "three classes 1:1:1", "normal score"]
    cases = [(features, design, count) for count in (24, 200) for design in designs]
    cases.append((features, "two classes 1:9", 200))
    for note in simulation.map_cases(_simulate_shifts, cases):
        yield Result("shift_errors", note=note)


def _simulate_shifts(features: np.ndarray, design: str, count: int) -> str:
    """The new cohort has 100 subjects. Its extreme part is the last class, or the upper half."""
    outcome, rows = simulation.get_outcome(design), []
    ids = create_position_ids(count + 100)
    examples = pd.DataFrame({"subject": ids, "run": POOLED, "frames": 1})
    for draw in range(_DRAW_COUNT):
        rng = np.random.default_rng([count, draw])
        parts = [simulation.draw_labels(design, size, rng) for size in (count, 100)]
        labels = pd.Series(np.concatenate(parts), ids)
        x = rng.permutation(features)[: len(ids)]
        x = simulation.plant_effect(
            x, labels.to_numpy(), outcome, 0.15 if outcome.classes else 0.08
        )
        data = ConnectivityDataset(create_table_features(x), examples)
        stored, new = _StoredRidge.fit(data, labels[:count], outcome), labels[count:]
        extreme = new[new >= (new.max() if outcome.classes else new.median())]
        unshifted = stored.predict(data, new)[1]
        rows.append(
            {
                "coverage": unshifted.observed_coverage,
                "withheld without a shift": unshifted.withheld,
                "for one class or the upper half": stored.predict(data, extreme)[1].withheld,
                "with an offset of 2 SD": stored.predict(data, new, _OFFSET_SDS)[1].withheld,
            }
        )
    fields = pd.DataFrame(rows).apply(simulation.format_rate).to_dict()
    return format_fields(design, {"subjects": count} | fields)

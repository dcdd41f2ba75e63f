"""The study's verdict: is the primary model above chance, and can a confound explain that?

The primary model is the first one listed, since the best of many would be optimistic.
`Verdict.conclusion` makes the decision. The terminal and the report's headline only word it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import pandas as pd

from boldlens.cohort.outcome import Outcome
from boldlens.errors import format_truncated_list
from boldlens.models import ALL_ATLASES
from boldlens.stats.confound_verdict import INSEPARABLE, ConfoundVerdict
from boldlens.stats.jackknife import TOO_FEW_NOTE


class Conclusion(Enum):
    """What a study shows. In all but the first two, the primary model is above chance."""

    NONE_ABOVE_CHANCE = auto()
    ONLY_OTHERS_ABOVE_CHANCE = auto()  # another model, or this one on another atlas
    CONFOUNDS_UNCHECKED = auto()  # no confound is known
    CONFOUNDED = auto()
    POSSIBLY_CONFOUNDED = auto()  # undetermined, and not ruled out as the whole cause
    PARTLY_CONFOUNDED = auto()
    POSSIBLY_PARTLY_CONFOUNDED = auto()  # undetermined, but ruled out as the whole cause
    NOT_CONFOUNDED = auto()


@dataclass(frozen=True)
class ConfoundResult:
    """The primary model's test against one confound, or against all together."""

    verdict: ConfoundVerdict
    ruled_out: bool  # as the whole cause
    reason: str  # why the verdict is undetermined
    adjusted_score: float


@dataclass(frozen=True)
class Verdict:
    """The primary model's score, and its tests against chance and against the confounds."""

    atlas: str
    model: str
    score: float  # in the outcome's primary metric
    ci_low: float
    ci_high: float
    p: float
    above_chance: bool
    others_above_chance: list[str]  # model names; empty if the primary model is above chance
    confounds: ConfoundResult | None  # the joint test; None if no confound is known
    by_confound: dict[str, ConfoundResult]  # in descending order of association with the outcome
    separated_pairs: list[tuple[str, str]]  # with over two classes, the pairs above chance
    has_unseparated_pairs: bool  # False unless there are over two classes
    other_scores: dict[str, float]  # of the other models on this atlas
    feature_blocks: Sequence[str] = ()  # the other predictors in a primary stack
    brain_score: float = math.nan  # of that stack without them

    @property
    def conclusion(self) -> Conclusion:
        """The test against chance and the joint confound verdict, combined into one decision."""
        if not self.above_chance and self.others_above_chance:
            return Conclusion.ONLY_OTHERS_ABOVE_CHANCE
        if not self.above_chance:
            return Conclusion.NONE_ABOVE_CHANCE
        if self.confounds is None:
            return Conclusion.CONFOUNDS_UNCHECKED
        if self.confounds.verdict == ConfoundVerdict.EXPLAINED:
            return Conclusion.CONFOUNDED
        if not self.confounds.ruled_out:
            return Conclusion.POSSIBLY_CONFOUNDED
        if self.confounds.verdict == ConfoundVerdict.PARTLY_EXPLAINED:
            return Conclusion.PARTLY_CONFOUNDED
        if self.confounds.verdict == ConfoundVerdict.UNDETERMINED:
            return Conclusion.POSSIBLY_PARTLY_CONFOUNDED
        return Conclusion.NOT_CONFOUNDED

    @property
    def is_interpretable(self) -> bool:
        """Whether the model is above chance, and no known confound can be the whole cause."""
        return self.above_chance and (self.confounds is None or self.confounds.ruled_out)

    @property
    def responsible_confounds(self) -> list[str]:
        """The confounds whose single test agrees with the joint test, and so accounts for it."""
        joint, results = self.confounds, self.by_confound.items()
        if joint is None:
            return []
        if joint.verdict == ConfoundVerdict.UNDETERMINED:
            return [name for name, result in results if result.reason == joint.reason]
        return [name for name, result in results if result.verdict == joint.verdict]


def find_interpretation_caveat(
    chance: pd.DataFrame, confounds: pd.DataFrame, atlas: str, model: str
) -> str:
    """Return the reason why a model's regions must not be interpreted, or "" if there is none."""
    if not _select_model(chance, atlas, model)["above_chance"].all():
        return "not above chance"
    for row in _select_model(confounds, atlas, model).itertuples():
        if not row.ruled_out:
            is_explained = row.verdict == ConfoundVerdict.EXPLAINED
            return "confounded" if is_explained else "possibly confounded"
    return ""


def list_interpretable_models(
    chance: pd.DataFrame, confounds: pd.DataFrame
) -> set[tuple[str, str]]:
    """List the (atlas, model) pairs that are above chance, with the confounds ruled out."""
    pairs = zip(chance["atlas"], chance["model"], strict=True)
    return {
        (atlas, model)
        for atlas, model in pairs
        if not find_interpretation_caveat(chance, confounds, atlas, model)
    }


def read_verdict(
    tables: Mapping[str, pd.DataFrame], primary_model: str, outcome: Outcome
) -> Verdict:
    """Read the study's verdict from its tables of scores.

    Parameters
    ----------
    tables : mapping of DataFrame
        Must hold chance, confounds and confound_checks, and class_pairs with over two classes.
    primary_model : str
        The name of the first listed model.

    Returns
    -------
    Verdict
        Of the fit to all atlases together if the model has one, and else of its first atlas.
    """
    chance = tables["chance"]
    rows = chance[chance["model"] == primary_model].to_dict("records")
    test = min(rows, key=lambda row: row["atlas"] != ALL_ATLASES)

    def select_rows(table: str) -> list[dict]:
        return _select_model(tables[table], test["atlas"], primary_model).to_dict("records")

    def read_result(row: dict) -> ConfoundResult:
        return ConfoundResult(
            verdict=ConfoundVerdict(row["verdict"]),
            ruled_out=bool(row["ruled_out"]),
            reason=row["reason"],
            adjusted_score=row[f"{outcome.metric}_adjusted"],
        )

    significant_models = chance["model"][chance["above_chance"] & (chance["model"] != "confounds")]
    others = chance[(chance["atlas"] == test["atlas"]) & (chance["model"] != primary_model)]
    pairs = select_rows("class_pairs") if outcome.width > 1 else []
    separated_pairs = [(row["class_a"], row["class_b"]) for row in pairs if row["above_chance"]]
    blocks = []
    if primary_model == "stack" and "added_value" in tables:
        baselines = tables["added_value"].to_dict("records")
        blocks = [row for row in baselines if row["baseline"] not in ("confounds", "all")]
    return Verdict(
        atlas=test["atlas"],
        model=primary_model,
        score=test[outcome.metric],
        ci_low=test["ci_low"],
        ci_high=test["ci_high"],
        p=test["p"],
        above_chance=bool(test["above_chance"]),
        others_above_chance=[] if test["above_chance"] else list(dict.fromkeys(significant_models)),
        confounds=next(map(read_result, select_rows("confounds")), None),
        by_confound={row["confound"]: read_result(row) for row in select_rows("confound_checks")},
        separated_pairs=separated_pairs,
        has_unseparated_pairs=len(separated_pairs) < math.comb(outcome.width, 2),
        other_scores=dict(zip(others["model"], others[outcome.metric], strict=True)),
        feature_blocks=[row["baseline"] for row in blocks],
        brain_score=blocks[0]["brain_value"] if blocks else math.nan,
    )


def format_verdict(verdict: Verdict, outcome: Outcome, alpha: float) -> str:
    """Format the verdict as a few lines for the terminal."""
    metric = "AUROC" if outcome.classes else "r"
    atlas = "all atlases" if verdict.atlas == ALL_ATLASES else verdict.atlas
    interval = f"{1 - alpha:.0%} interval {verdict.ci_low:.2f} to {verdict.ci_high:.2f}"
    if pd.isna(verdict.ci_low):
        interval = TOO_FEW_NOTE
    score = f"{verdict.model} on {atlas}: {metric} {verdict.score:.2f} ({interval})"

    if verdict.conclusion is Conclusion.NONE_ABOVE_CHANCE:
        scope = "No model of the brain" if "confounds" in verdict.other_scores else "No model"
        lines = [f"{score}.", f"{scope} is above chance."]
    elif verdict.conclusion is Conclusion.ONLY_OTHERS_ABOVE_CHANCE:
        names = ", ".join(
            f"{name} on another atlas" if name == verdict.model else name
            for name in verdict.others_above_chance
        )
        lines = [f"{score}, not above chance.", f"Above chance in other analyses: {names}."]
    else:
        lines = [f"{score}, above chance.", *_format_pairs(verdict), *_format_confounds(verdict)]
    if verdict.feature_blocks:
        names = format_truncated_list(verdict.feature_blocks)
        lines.append(f"It includes the features {names}. fMRI alone: {verdict.brain_score:.2f}.")
    if verdict.other_scores:
        scores = ", ".join(f"{model} {value:.2f}" for model, value in verdict.other_scores.items())
        lines.append(f"Other models: {scores}.")
    return "\n".join(lines)


def _format_pairs(verdict: Verdict) -> list[str]:
    if not verdict.has_unseparated_pairs:
        return []
    pairs = format_truncated_list(
        (f"{first} from {second}" for first, second in verdict.separated_pairs), 4
    )
    return [f"Pairs of classes that it tells apart: {pairs or 'none singly'}."]


def _format_confounds(verdict: Verdict) -> list[str]:
    joint = verdict.confounds
    if joint is None:
        return ["No confound is known, so none was checked."]
    causes = ", ".join(verdict.responsible_confounds) or "the known confounds together"
    if verdict.conclusion is Conclusion.NOT_CONFOUNDED:
        return [f"Not explained by {', '.join(verdict.by_confound)}."]
    if verdict.conclusion is Conclusion.PARTLY_CONFOUNDED:
        return [f"Explained in part by {causes}: {joint.adjusted_score:.2f} without the confounds."]
    if verdict.conclusion is Conclusion.CONFOUNDED:
        return [f"But {causes} can explain it."]
    lines = [f"Undetermined for {causes}: {joint.reason}."]
    if joint.reason == INSEPARABLE.reason and "age" in verdict.by_confound:
        lines.append("If the outcome is made from age, set `columns: {age: none}`.")
    return lines


def _select_model(table: pd.DataFrame, atlas: str, model: str) -> pd.DataFrame:
    return table[(table["atlas"] == atlas) & (table["model"] == model)]

"""The demographics table of a cohort."""

import pandas as pd

from boldlens.cohort.outcome import Outcome

_COLUMNS = ["class", "variable", "level", "subjects", "share", "mean", "sd", "min", "max"]
_MIN_RESTRICTED_SUBJECTS = 5  # the mean of fewer would nearly reveal their values


def build_demographics_table(
    subjects: pd.DataFrame, outcome: Outcome, restricted: list[str] | None = None
) -> pd.DataFrame:
    """Tabulate each class and all subjects: counts of categorical variables, moments of numeric.

    Parameters
    ----------
    subjects : DataFrame
        A row per subject, from `tabulate_used_subjects`.
    restricted : list of str, optional
        Variables that get no minimum and maximum, and no row for fewer than 5 subjects.

    Returns
    -------
    DataFrame
        A row per class and numeric variable, or per class and level of a categorical variable.
    """
    rows = []
    labelled = subjects[subjects["class"].isin(outcome.classes)].sort_values("label")
    for class_name, members in [*labelled.groupby("class", sort=False), ("all", subjects)]:
        rows.append({"class": class_name, "variable": "subjects", "subjects": len(members)})
        for variable in ("label", "age", "sex", "site", "motion", "duration", "runs"):
            cells = members[variable].replace("", None).dropna()
            is_restricted = variable in (restricted or ())
            if cells.empty or (variable == "label" and outcome.classes):
                continue
            if is_restricted and len(cells) < _MIN_RESTRICTED_SUBJECTS:
                continue
            keys = {"class": class_name, "variable": "outcome" if variable == "label" else variable}
            values = parse_numeric_cells(cells)
            if variable in ("sex", "site") or values.isna().any():
                rows += [
                    keys | {"level": level, "subjects": count, "share": count / len(cells)}
                    for level, count in sorted(cells.value_counts().items())
                ]
            else:
                summary = {"subjects": len(values), "mean": values.mean(), "sd": values.std()}
                extremes = {} if is_restricted else {"min": values.min(), "max": values.max()}
                rows.append(keys | summary | extremes)
    return pd.DataFrame(rows, columns=_COLUMNS)


def parse_numeric_cells(cells: pd.Series) -> pd.Series:
    """Parse `cells` as numbers, with NaN for other text. The BIDS age cap "89+" is 89."""
    text = cells.astype(str).str.replace(",", ".").str.replace(r"^89\+$", "89", regex=True)
    return pd.to_numeric(text, "coerce")

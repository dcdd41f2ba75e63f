"""Categories of exclusion. A `reason` names one subject's file or values; its cause is generic."""

import re

import pandas as pd

# By a regular expression of the reason. The last matches the many reasons that concern a file.
_CAUSES = {
    r"^motion:": "head motion",
    r"^dead regions:": "too many regions without signal",
    r"^too short:": "too short a run",
    r"^the same scan|^a copy of": "a duplicated scan",
    r"^closely resembles a subject": "one person in two folds",
    r"^no value for|^has data, but no row|^no fold in|^no site,": "missing participant data",
    r"is of another session$": "outcome of another session",
    r"^held out": "held out",
    r"^not selected by": "not selected",
    r"^in none of the classes": "in none of the classes",
    r"^is in the participants table": "no imaging data",
    r"": "a missing or unusable file",
}
# The causes that concern a scan, and so reveal no participant data.
SCAN_EXCLUSION_CAUSES = [*list(_CAUSES.values())[:3], _CAUSES[""]]


def get_exclusion_cause(reason: str) -> str:
    """Return the cause that an exclusion `reason` belongs to."""
    return next(name for pattern, name in _CAUSES.items() if re.search(pattern, reason))


def is_eligible(excluded: pd.DataFrame) -> pd.Series:
    """Flag the rows of subjects who met the inclusion criteria: `lost` ones, and any of a run."""
    return excluded["lost"].astype(bool) | (excluded["atlas"] != "")

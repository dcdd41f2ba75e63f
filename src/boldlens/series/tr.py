"""A run's repetition time. It is never assumed."""

import math

from boldlens.cohort.source import Source
from boldlens.errors import UnusableRunError, UserError
from boldlens.io.sheets import parse_finite_float
from boldlens.io.text import read_sidecar
from boldlens.settings import ReadingSettings


def find_tr(
    source: Source, header_tr: float | None, settings: ReadingSettings
) -> tuple[float, str]:
    """Return a run's TR in seconds, and its origin. Raise a UserError if two origins disagree."""
    if settings.tr and settings.trust_tr:
        return settings.tr, "the setting"
    file_trs = {
        "runs.tsv": source.listed_tr,
        "the sidecar": _read_sidecar_tr(source.sidecar),
        "the NIfTI header" if source.format == "nifti" else "the CIFTI header": header_tr,
    }
    if all(tr is None for tr in file_trs.values()):
        file_trs = {"the data set's table": source.usual_tr}
    trs_by_origin = {"the setting": settings.tr} | file_trs
    candidates = [(tr, origin) for origin, tr in trs_by_origin.items() if tr is not None]
    if not candidates:
        raise UserError("no file or setting specifies the TR. Set `tr`, in seconds.", source.path)
    advice = "Correct the wrong value, or set `tr` with `trust_tr: true` to override the files."
    first_tr, first_origin = candidates[0]
    for tr, origin in candidates:
        if not 0.1 <= tr <= 10:
            raise UserError(
                f"the TR is {tr:g} by {origin}, outside 0.1 to 10 s; it may be in milliseconds. "
                f"{advice}",
                source.path,
            )
        if not math.isclose(tr, first_tr, rel_tol=0.01):
            raise UserError(
                f"the TR is {first_tr:g} s by {first_origin}, but {tr:g} s by {origin}. {advice}",
                source.path,
            )
    return round(first_tr, 4), first_origin


def _read_sidecar_tr(path: str) -> float | None:
    tr = read_sidecar(path).get("RepetitionTime")
    if tr is not None and (tr := parse_finite_float(str(tr))) is None:
        raise UnusableRunError("RepetitionTime is not a number. Set it in seconds.", path)
    return tr

"""The variables of the methods' paragraphs on the statistical tests."""

from boldlens.explain.deletions import DELETED_REGION_FRACTION
from boldlens.report.findings import tabulate_salient_regions
from boldlens.report.methods.analysis import split_model_titles
from boldlens.report.results import Results, Summary
from boldlens.stats import regions
from boldlens.stats.jackknife import (
    CROSS_VALIDATION_VARIANCE_INFLATION,
    INTERVAL_VARIANCE_INFLATION,
)


def summarize_scoring(results: Results) -> Summary | None:
    """Summarize how predictions were scored, and tested against chance and each other."""
    if not results.verdict:
        return None
    tests = results.tables["chance"]
    is_refitted = (tests["test"] == "permutation") & (not results.is_prediction)
    return {
        # True if any scored subject was in the training set of another's model.
        "is_cross_validated": (
            not results.is_prediction or results.tables["known_subjects"]["subjects"].any()
        ),
        "permutes_within_folds": results.settings.has_named_folds and not results.is_prediction,
        "refitted_models": list(tests["model"][is_refitted].unique()),
        "fixed_models": list(tests["model"][~is_refitted].unique()),
        "adjusted_test_count": (tests["model"] != "confounds").sum(),
        "variance_inflation": f"{INTERVAL_VARIANCE_INFLATION:g}",
        "subgroups": [
            *(["site"] if results.has_table("sites") else []),
            *(
                {"age": "age group"}.get(by, by)
                for by in results.tables["subgroups"]["by"].unique()
            ),
        ],
        "has_calibration": results.has_table("calibration"),
        "compares_models": results.has_table("differences"),
    }


def summarize_confound_tests(results: Results) -> Summary | None:
    """Report whether a model of the confounds alone was fitted. The rest is in the verdict."""
    if not results.verdict:
        return None
    column = f"{results.outcome.metric}_confounds"
    has_model = results.has_table("confounds") and results.tables["confounds"][column].notna().any()
    return {"has_confounds_model": has_model, "has_added_value": results.has_table("added_value")}


def summarize_region_tests(results: Results) -> Summary | None:
    """Summarize how regions were attributed and checked."""
    if not results.has_table("regions"):
        return None
    return split_model_titles(results) | {
        "deleted_fraction": DELETED_REGION_FRACTION,
        "tests_overlap": results.has_table("overlap_tests"),
        "has_series": not all(timing["matrices"] for timing in results.timings.values()),
        "lists_salient": tabulate_salient_regions(results) is not None,
        "has_prototypes": (results.tables["regions"]["level"] == "prototype").any(),
        "variance_inflation": f"{CROSS_VALIDATION_VARIANCE_INFLATION:g}",
        "floors": (regions.SIGNED_FLOOR, regions.APPORTIONED_FLOOR, regions.NETWORK_FLOOR),
        "min_agreement": regions.MIN_AGREEMENT,
    }


def summarize_connection_tests(results: Results) -> Summary | None:
    """Report which optional tests of connectivity ran."""
    if not results.has_table("edges") or results.tables["edges"]["t"].isna().all():
        return None
    return {"tests_networks": results.has_table("networks")}

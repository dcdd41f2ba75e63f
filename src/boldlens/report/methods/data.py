"""The variables of the methods' paragraphs on participants, preprocessing and parcellation."""

from boldlens.atlases.atlas import Atlas
from boldlens.cohort.spaces import describe_template_mismatch
from boldlens.cohort.values import normalize_id
from boldlens.io import fslr
from boldlens.report import cohort
from boldlens.report.results import Results, Summary, read_resource
from boldlens.series.denoising import is_outlier_column

_MAX_SELECTION_VALUES = 6


def summarize_participants(results: Results) -> Summary:
    """Summarize the cohort, its selection, the exclusion rules and the duplicates."""
    runs, exclusions = results.tables["runs"], cohort.summarize_exclusions(results)
    unanalysed = set(results.tables["excluded"]["subject"]) - set(runs["subject"])
    duplicates = results.tables["duplicates"].drop_duplicates(["subject", "other", "kind"])
    return {
        "cohort": cohort.summarize_cohort(results),
        "selection": {
            column: [] if _is_identifying(results, column, values) else values
            for column, values in results.settings.select.items()
        },
        "demographics": _select_demographics(results),
        "motion_measure": results.motion_measure,
        "runs_have_motion": runs["motion"].notna().any(),
        "runs_have_frames": runs["frames"].notna().any(),
        "exclusions": exclusions,
        "ineligible_count": len(unanalysed) - exclusions["excluded_count"],
        "duplicate_scan_count": (duplicates["kind"] == "one scan").sum(),
        "duplicate_person_count": (duplicates["kind"] == "one person").sum(),
    }


def summarize_preprocessing(results: Results) -> Summary:
    """Summarize the upstream pipeline, the runs, and the cleaning that boldlens applied."""
    runs = results.tables["runs"].drop_duplicates(["subject", "run"])
    summary: Summary = {
        "abide_pipelines": _group_abide_pipelines(results),
        "run_count": len(runs),
        "has_series": not all(timing["matrices"] for timing in results.timings.values()),
    }
    if not summary["has_series"]:
        return summary

    cleaning, data = results.settings.cleaning, results.provenance["data"]
    minutes = runs["frames"] * runs["tr"] / 60
    trs = sorted(set(runs["tr"]))
    target_trs = sorted({timing["tr"] for timing in results.timings.values()})
    low_pass = cleaning.band[1] if cleaning.band else None
    strategy, _, global_signal = (cleaning.strategy or "").partition("+")
    return summary | {
        "minutes": minutes.agg(["min", "median", "max"]).to_dict(),
        "durations_vary": minutes.max() - minutes.min() > 0.1,
        "trs": trs,
        "target_trs": target_trs,
        "is_resampled": len({*trs, *target_trs}) > 1,
        "all_filtered": all(data["filtered"]),
        "any_filtered": any(data["filtered"]),
        "all_denoised": all(data["denoised"]),
        "any_denoised": any(data["denoised"]),
        "is_high_pass": low_pass is None or low_pass >= 0.5 / trs[0],  # the Nyquist frequency
        "strategy": strategy,
        "regresses_global_signal": bool(global_signal),
        "censoring_flags": [name for name in cleaning.confounds if is_outlier_column(name)],
        "nuisance_signals": [name for name in cleaning.confounds if not is_outlier_column(name)],
    }


def summarize_parcellation(results: Results) -> Summary:
    """Summarize the atlases, and how their regions were assigned to networks."""
    data_spaces = results.provenance["data"]["spaces"]
    atlases = []
    for atlas in results.atlases.values():
        spaces = [volume.space for volume in atlas.volumes]
        atlases.append(
            {
                "title": atlas.title,
                "region_count": len(atlas),
                "references": _find_atlas_references(results, atlas),
                "template_mismatch": describe_template_mismatch(atlas.title, spaces, data_spaces),
            }
        )
    cole_anticevic_networks = {*fslr.load_network_map()[1], "Subcortex"}
    return {
        "atlases": atlases,
        "has_named_atlas": list(results.atlases) != ["regions"],
        "has_mapped_atlas": bool(results.mapped_atlases),
        "cole_anticevic_atlases": [
            atlas.title
            for atlas in results.mapped_atlases
            if atlas.has_fslr_labels and set(atlas.networks) <= cole_anticevic_networks
        ],
    }


def _is_identifying(results: Results, column: str, values: list[str]) -> bool:
    """Return whether the `values` of a selection may identify subjects or families."""
    is_family = column.casefold() == (results.provenance["data"]["grouped_by"] or "").casefold()
    subjects = set(results.tables["subjects"]["subject"].map(normalize_id))
    has_subject = not subjects.isdisjoint(map(normalize_id, values))
    return is_family or has_subject or len(values) > _MAX_SELECTION_VALUES


def _select_demographics(results: Results) -> list[Summary]:
    """Select the mean age and the number of females, over all classes."""
    table = results.tables["demographics"]
    totals = table[table["class"] == table["class"].iloc[-1]]
    is_age = (totals["variable"] == "age") & (totals["level"] == "")
    is_female = (totals["variable"] == "sex") & totals["level"].str.casefold().isin(["female", "f"])
    return totals[is_age | is_female].to_dict("records")


def _group_abide_pipelines(results: Results) -> list[Summary]:
    """Parse each distinct pipeline, such as cpac/filt_noglobal, and list its atlases."""
    if results.settings.layout != "abide":
        return []
    pipelines: dict[str, Summary] = {}
    for atlas, name in results.provenance["data"]["pipelines"].items():
        tool, _, strategy = name.rpartition("/")
        if name not in pipelines:
            pipelines[name] = {
                "name": name,  # empty if the path does not identify it
                "tool": tool,
                "is_filtered": strategy.startswith("filt"),
                "regresses_global_signal": not strategy.endswith("noglobal"),
                "atlases": [],
            }
        pipelines[name]["atlases"].append(results.format_atlas_title(atlas))
    return list(pipelines.values())


def _find_atlas_references(results: Results, atlas: Atlas) -> list[str]:
    """A custom atlas has no reference, even if its name starts as a built-in one does."""
    if not results.provenance["atlases"].get(atlas.name, {}).get("citation"):
        return []
    keys_by_prefix = read_resource("texts")["atlases"].items()
    return next((keys for prefix, keys in keys_by_prefix if atlas.name.startswith(prefix)), [])

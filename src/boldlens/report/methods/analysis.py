"""The variables of the methods' paragraphs on the models, and on how they were fitted."""

from boldlens.explain.explainers import EXPLAINERS
from boldlens.models import (
    ALL_ATLASES,
    MAX_INVERTED_EXAMPLES,
    ModelSpec,
    get_model_spec,
    is_searched,
)
from boldlens.report.results import Results, Summary
from boldlens.series.connectivity import SHRINKAGE


def split_model_titles(results: Results) -> Summary:
    """List the titles of the neural networks, and those of the other models."""
    specs = _list_model_specs(results)
    return {
        "neural_networks": [spec.title for spec in specs if spec.is_network],
        "connectivity_models": [spec.title for spec in specs if not spec.is_network],
        "attributed_models": [s.title for s in specs if not s.is_network and s.name != "stack"],
    }


def summarize_models(results: Results) -> Summary:
    """Summarize each model, its input and its penalty."""
    settings = results.settings
    models = [
        {
            "name": spec.name,
            "title": spec.title,
            "input": spec.input_kind,
            "is_network": spec.is_network,
            "custom_source": spec.custom.source.rpartition("/")[2] if spec.custom else None,
            "is_tuned": is_searched(spec.name, settings),
            "penalty": settings.model_settings.get(spec.name, {}).get("penalty"),
            "is_iterative": _is_iterative(results, spec.name),
        }
        for spec in _list_model_specs(results)
    ]
    timings = results.timings.values()
    table = "predictions" if results.is_prediction else "chance"
    return {
        "models": models,
        "inputs": {model["input"] for model in models},
        "shrinkage": SHRINKAGE,
        "has_series": not all(timing["matrices"] for timing in timings),
        "windows": list(dict.fromkeys((timing["window"], timing["step"]) for timing in timings)),
        "combines_atlases": not results.select_rows(table, atlas=ALL_ATLASES, model="ridge").empty,
        "analysis_count": len(results.tables.get("chance", ())),
    }


def summarize_application(results: Results) -> Summary | None:
    """Summarize how stored models were applied to a new cohort."""
    if not results.is_prediction:
        return None
    return split_model_titles(results) | {
        "has_references": results.tables["trust"]["shift"].notna().any(),
        "matched_count": results.tables["known_subjects"]["subjects"].sum(),
        "removes_all_confounds": results.settings.confounds.removes_all,
    }


def summarize_cross_validation(results: Results) -> Summary | None:
    """Summarize the folds, and what was fitted or tuned within them."""
    if results.is_prediction:
        return None
    settings = results.settings
    tuned_models = [name for name in settings.fitted if is_searched(name, settings)]
    return split_model_titles(results) | {
        "fold_count": results.tables["by_fold"]["fold"].nunique(),
        "has_fixed_folds": settings.has_named_folds,
        "analysis_count": len(results.tables["chance"]),
        "models_by_repeat_count": _group_models_by_repeat_count(results),
        "has_multiple_runs": results.tables["subjects"]["runs"].max() > 1,
        "removes_all_confounds": settings.confounds.removes_all,
        "tuned_models": tuned_models,
        "recipes": {
            spec.title: results.recipes[spec.name]
            for spec in _list_model_specs(results)
            if spec.is_network and spec.name in results.recipes and spec.name not in tuned_models
        },
    }


def summarize_experiments(results: Results) -> Summary | None:
    """Summarize the learning curve, and the experiments of the papers."""
    if results.is_prediction:
        return None
    fractions = (
        results.tables["learning_curve"]["share"] if results.has_table("learning_curve") else []
    )
    return {
        "training_fractions": sorted(set(fractions)),
        "is_tested_across_runs": results.has_table("across_runs"),
        "explainers": [EXPLAINERS[name].title for name in results.settings.explainers],
    }


def summarize_software(results: Results) -> Summary:
    """Report whether PyTorch was used. The versions are in the provenance."""
    return {"uses_torch": any(spec.is_network for spec in _list_model_specs(results))}


def _is_iterative(results: Results, model: str) -> bool:
    """Return whether a ridge regression was too large to refit on permutations."""
    tests = results.select_rows("chance", model=model)
    if tests.empty or results.tables["subjects"]["runs"].sum() <= MAX_INVERTED_EXAMPLES:
        return False
    return bool((tests["test"] != "permutation").any())


def _list_model_specs(results: Results) -> list[ModelSpec]:
    return [get_model_spec(name, results.settings.custom_models) for name in results.models]


def _group_models_by_repeat_count(results: Results) -> dict[int, list[str]]:
    rows = results.select_rows("performance", protocol="default")
    rows = rows[rows["model"].isin(results.models)]
    repeat_counts = rows.groupby("model", sort=False)["repeats"].max()
    groups = repeat_counts.groupby(repeat_counts, sort=False)
    return {count: list(group.index) for count, group in groups}

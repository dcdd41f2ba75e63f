"""Case `x` is the generator `benchmark_x` of its module. See docs/benchmarks.md."""

import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.measure import Result, Skipped

_CASES_BY_MODULE = {
    "training": ["train_gpu", "train_cpu", "attribute"],
    "series": ["parcellate", "volumes", "clean"],
    "abide": ["waits", "mean_mlp"],
    "accuracy": ["accuracy", "three_atlases"],
    "connections": ["connections", "connections_validity"],
    "score_errors": ["score_errors", "iterative_errors", "comparison_errors"],
    "verdict_errors": ["verdict_errors"],
    "connection_errors": ["connection_errors"],
    "sources": [
        *("stack_hcp", "stack_abide"),
        *("outcome_errors", "added_value_errors", "validation_size"),
    ],
    "new_cohorts": ["new_sites", "shift_errors"],
    "error_rates": ["error_rates"],
    "report": ["report"],
    "controls": ["controls"],
    "regions": ["regions"],
    "search": ["tuning"],
    "recipes": ["recipes", "recipes_planted", "bfloat16_evidence"],
    "hcp_recipes": ["recipes_hcp"],
    "network_controls": ["network_removal", "network_outcomes"],
    "concepts": ["clcem", "binding", "recovery"],
    "workflow": ["paper_gpu", "dry_run", "large", "biobank", "many_outcomes"],
    "studies": ["studies"],
}
CASES = {case: module for module, cases in _CASES_BY_MODULE.items() for case in cases}


def run_case(name: str) -> list[Result]:
    """Run a case in a temporary directory, and print each result as it arrives."""
    benchmark = getattr(import_module(f"benchmarks.{CASES[name]}"), f"benchmark_{name}")
    results = []
    with tempfile.TemporaryDirectory() as directory:
        try:
            for result in benchmark(Path(directory)):
                print(result, flush=True)
                results.append(result)
        except Skipped as reason:
            results.append(Result(name, note=f"skipped: {reason}"))
            print(results[-1], flush=True)
    return results

"""The benchmark cases, at a toy size. No duration is asserted."""

import re
from importlib import import_module

import pandas as pd
import pytest

from benchmarks import CASES, cohorts, concepts, page, run_case, search, training, workflow


@pytest.mark.parametrize("module", sorted(set(CASES.values())))
def test_every_case_is_defined(module):
    defined = set(vars(import_module(f"benchmarks.{module}")))
    assert {f"benchmark_{case}" for case in CASES if CASES[case] == module} <= defined


def test_training_benchmark_times_the_requested_fits(hardware):
    results = list(training.compare_training("toy", [hardware()], 10, run_count=2, epoch_count=1))
    assert results[0].baseline == "plain loop"
    assert results[0].note.startswith("2 x 1 epochs")
    assert results[0].ratio == results[0].baseline_seconds / results[0].seconds


def test_search_and_its_baseline_solve_the_same_problem(hardware):
    results = list(search.compare_searches(hardware(), 20, 16, regions=6, trials=1, epochs=1))
    baselines = [result.baseline for result in results]
    assert baselines == ["plain Optuna study", "plain Optuna study", "no pruning"]
    losses = re.match(r"best loss (\S+) against (\S+);", results[0].note).groups()
    assert list(map(float, losses)) == pytest.approx([0.69, 0.69], abs=0.15)  # ln 2: untrained


@pytest.mark.slow
@pytest.mark.exhaustive
def test_paper_fits_run_through_the_workflow(tmp_path):
    assert training.time_plain_fit(10, 1, "cpu", is_resident=True) > 0
    result = workflow.time_paper_fits(tmp_path, "cpu", 12, 256, [8], epoch_count=1, fold_count=2)
    assert result.note == "16 fits"
    assert (tmp_path / "results" / "b" / "tables" / "regions.tsv").exists()


def test_skipped_case_names_its_requirement(monkeypatch):
    monkeypatch.delenv("BOLDLENS_TEST_DATA", raising=False)
    (result,) = run_case("accuracy")
    assert result.note == "skipped: needs real data: set BOLDLENS_TEST_DATA"


def test_fields_are_formatted_as_a_table():
    rows = pd.DataFrame({"case": ["x"], "note": ["null; subjects: 24; false rate: 5%"]})
    assert page.format_markdown(rows).splitlines() == [
        "| Case | Subjects | False rate |",
        "| --- | --- | --- |",
        "| null | 24 | 5% |",
    ]


@pytest.mark.slow
def test_tuned_clcem_finds_most_regions_planted_in_real_series(real_cohorts, tmp_path, monkeypatch):
    monkeypatch.setattr(cohorts, "unpack_cohorts", lambda: real_cohorts)
    (result,) = concepts.benchmark_recovery(tmp_path, draw_count=1, titles=["clcem"])
    assert float(re.match(r"clcem: (\S+)", result.note)[1]) >= 0.5  # 0.11 by chance

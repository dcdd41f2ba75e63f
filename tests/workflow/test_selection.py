"""Select regions by explainers and retrain on them, through the workflow."""

import pytest

from boldlens.errors import UserError
from boldlens.io.tables import read_table
from tests import builders
from tests.workflow.invoke import (
    FAST_WORKFLOW_SETTINGS,
    list_pending_jobs,
    run_workflow,
    select_rows,
)

pytestmark = pytest.mark.slow

SETTINGS = FAST_WORKFLOW_SETTINGS | {
    **{"study": "s", "layout": "table", "data_dir": "data", "label": "sex", "positive": "F"},
    **{"atlases": ["toy"], "folds": 2, "training": {"epochs": 2}, "protocol": "published"},
    **{"models": ["clcem"], "explainers": ["clcem", "univariate"], "selection": {"top": [10, 12]}},
}


def test_selections_are_tabulated_under_both_protocols(tmp_path):
    builders.write_table_tree(tmp_path / "data", subjects=24, regions=20)
    run_workflow(tmp_path, SETTINGS)
    results = tmp_path / "results" / "s"
    scores, selections, regions, paper_table = (
        read_table(results / "tables" / f"{name}.tsv")
        for name in ("explainers", "selections", "regions", "clcem_table_2")
    )
    assert len(select_rows(scores, metric="auroc")) == len(paper_table) == 1 + 2 * 2 * 2
    assert len(select_rows(scores, metric="stability")) == 2 * 2
    assert set(regions["level"]) == {"decision", "clcem", "univariate"}
    top_regions = select_rows(selections, explainer="univariate", region_set="top 10")
    assert top_regions.groupby(["protocol", "fold"], dropna=False).size().tolist() == [10, 10, 10]
    assert set(select_rows(top_regions, fold=1)["key"]) != set(
        select_rows(top_regions, fold=2)["key"]
    )
    assert {"clcem_figure_4.png", "explainers.png"} <= {
        path.name for path in results.glob("figures/*")
    }
    assert len(read_table(results / "tables" / "contributions.tsv")) == 24 * 20

    pending_jobs = list_pending_jobs(
        tmp_path, SETTINGS | {"explainers": ["clcem", "univariate", "random"]}
    )
    model_jobs = [
        job
        for job in pending_jobs
        if job.startswith(
            ("train", "fit_linear", "attribute", "run_explainer", "tabulate_concepts")
        )
    ]
    assert model_jobs
    assert all("random" in job for job in model_jobs)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"models": ["tangent"]}, "clcem supports none of `models`"),
        ({"selection": {"top": [30]}}, "`selection.top` contains 30"),
    ],
)
def test_incompatible_selection_settings_are_rejected(tmp_path, overrides, message):
    builders.write_table_tree(tmp_path / "data", regions=20)
    with pytest.raises(UserError, match=message):
        run_workflow(tmp_path, SETTINGS | overrides)

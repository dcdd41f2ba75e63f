# If `label` is a list. Every rule with the wildcard `outcome` then serves each outcome on request.

from boldlens.figures import FORMATS
from boldlens.workflow.code import hash_resources

PREPARED_DATA = {
    "atlases": content_of("build_atlas.atlas", atlas=ATLASES),
    "runs": content_of("clean_series.runs", atlas=ATLASES),
    "timing": content_of("clean_series.timing", atlas=ATLASES),
    "pairs": content_of("clean_series.pairs", atlas=get_first_atlas),
    "features": features_of("study"),
}


checkpoint check_outcomes:
    """Check every outcome's cohort, and write the plan. Nothing is fitted before this."""
    input:
        atlases=output_of("build_atlas.atlas", atlas=ATLASES),
        runs=output_of("clean_series.runs", atlas=ATLASES),
        timing=output_of("clean_series.timing", atlas=ATLASES),
        pairs=output_of("clean_series.pairs", atlas=get_first_atlas),
        features=lambda w: [output_of("read_features.study")(w)] if data.has_features else [],
        holdout=HOLDOUT_CHECK,
    output:
        **cache.declare_outputs(
            "check_outcomes", plan="cohort/plan.txt", excluded="cohort/excluded.tsv"
        ),
    log:
        cache.declare_log("check_outcomes"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        **create_list_params(),
        notes=lambda _: data.notes,
        verified=cache.verify_key("check_outcomes"),
    script:
        "../workflow_scripts/check_outcomes.py"


checkpoint score_outcomes:
    """Cross-validate every outcome on one kernel. Those above chance then get a report."""
    input:
        **PREPARED_DATA,
        **{
            name: content_of(
                f"compute_connectivity.{output}", atlas=ATLASES, measure=get_primary_measure
            )
            for name, output in dict(
                vectors="vectors", examples="runs", metadata="metadata"
            ).items()
        },
        check=CHECK,
    output:
        **cache.declare_outputs("score_outcomes", **name_tables("outcomes"), answer="answer.txt"),
    log:
        cache.declare_log("score_outcomes"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_exclusive_threads
    resources:
        **estimator.estimate((3000, 8), (900, 2 * len(study.listed_outcomes))),
    params:
        **create_list_params(),
        inference=lambda w: [get_setting(f"statistics.{k}")(w) for k in ("alpha", "permutations")],
        verified=cache.verify_key("score_outcomes"),
    script:
        "../workflow_scripts/score_outcomes.py"


rule plot_outcomes:
    """Draw the score of every outcome."""
    input:
        outcomes=output_of("score_outcomes.outcomes"),
    output:
        **cache.declare_outputs(
            "plot_outcomes", **{suffix: f"figures/outcomes.{suffix}" for suffix in FORMATS}
        ),
    log:
        cache.declare_log("plot_outcomes"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        style=get_setting("figures"),
        display_names=get_setting("display_names"),
        remark=get_remark,
        verified=cache.verify_key("plot_outcomes"),
    script:
        "../workflow_scripts/plot_outcomes.py"


rule render_overview:
    """Write the report on all outcomes, which links to the report of each."""
    input:
        outcomes=output_of("score_outcomes.outcomes"),
        figure=output_of("plot_outcomes.png"),
        vector_figures=lambda w: [output_of(f"plot_outcomes.{s}")(w) for s in ("pdf", "svg")],
        provenance=output_of("write_provenance.provenance", outcome=study.outcome),
    output:
        **cache.declare_outputs("render_overview", report="report.html"),
    log:
        cache.declare_log("render_overview"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        remark=get_remark,
        templates=lambda _: hash_resources("report/**/*"),
        verified=cache.verify_key("render_overview"),
    script:
        "../workflow_scripts/render_overview.py"

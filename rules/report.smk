from boldlens.results.layout import EXPORT_TABLES
from boldlens.workflow.code import hash_resources
from boldlens.workflow.provenance import describe_dataset, describe_provenance
from boldlens.workflow.study import encode_json


rule plot_figure:
    """Draw a figure from tables and atlases."""
    input:
        tables=lambda w: products[w].request_files(w, products[w].list_tables(w.product)),
        atlases=content_of("build_atlas.atlas", atlas=ATLASES),
    output:
        **cache.declare_outputs(
            "plot_figure/{outcome}/{product}",
            png=report(
                "figures/{product}.png", category="Figures", labels={"figure": "{product}"}
            ),
            svg="figures/{product}.svg",
            pdf="figures/{product}.pdf",
        ),
    log:
        cache.declare_log("plot_figure/{outcome}/{product}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        code=lambda wildcards: products[wildcards].describe_product(wildcards.product),
        study=lambda w: products[w].describe_study(),
        style=get_setting("figures"),
        verified=cache.verify_key("plot_figure"),
    script:
        "../workflow_scripts/plot_figure.py"


rule format_table:
    """Lay a table out as its paper does."""
    input:
        tables=lambda w: products[w].request_files(w, products[w].list_tables(w.product)),
        atlases=content_of("build_atlas.atlas", atlas=ATLASES),
    output:
        **cache.declare_outputs("format_table/{outcome}/{product}", table="tables/{product}.tsv"),
    log:
        cache.declare_log("format_table/{outcome}/{product}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        code=lambda wildcards: products[wildcards].describe_product(wildcards.product),
        study=lambda w: products[w].describe_study(),
        remark=get_remark,
        verified=cache.verify_key("format_table"),
    script:
        "../workflow_scripts/format_table.py"


rule write_provenance:
    """Record the settings, the software and the inputs."""
    input:
        check=CHECK,
    output:
        **cache.declare_outputs(
            "write_provenance/{outcome}",
            provenance="provenance.json",
            description="dataset_description.json",
        ),
    log:
        cache.declare_log("write_provenance/{outcome}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        provenance=lambda w: encode_json(describe_provenance(scope_of(w), data, products[w])),
        description=lambda _: describe_dataset(study),
        verified=cache.verify_key("write_provenance"),
    script:
        "../workflow_scripts/write_provenance.py"


rule render_report:
    """Write the report with its methods and references."""
    input:
        tables=lambda w: products[w].request_files(w, products[w].list_reported_tables()),
        figures=lambda w: products[w].request_files(w, products[w].list_default_files("figures/*")),
        provenance=output_of("write_provenance.provenance"),
        atlases=content_of("build_atlas.atlas", atlas=ATLASES),
        timing=content_of("window.timing", atlas=ATLASES),
        networks=products.bind(Products.request_model_files),
    output:
        **cache.declare_outputs(
            "render_report/{outcome}",
            report="report.html",
            methods="methods.txt",
            references="references.bib",
        ),
    log:
        cache.declare_log("render_report/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        study=lambda w: products[w].describe_study(),
        atlases=ATLASES,
        networks=lambda w: products[w].list_networks(),
        paper_tables=lambda w: [
            j.wildcards["product"] for j in products[w].default_jobs if j.rule == "format_table"
        ],
        templates=lambda w: [hash_resources("report/**/*"), products[w].hash_registry()],
        verified=cache.verify_key("render_report"),
    script:
        "../workflow_scripts/render_report.py"


rule export_model:
    """Write the primary model for publication, with nothing about any one person."""
    input:
        models=output_of("store_models.archive"),
        tables=lambda w: products[w].request_files(w, [f"tables/{t}.tsv" for t in EXPORT_TABLES]),
        provenance=output_of("write_provenance.provenance"),
    output:
        **cache.declare_outputs("export_model/{outcome}", archive="export.zip", answer="answer.txt"),
    log:
        cache.declare_log("export_model/{outcome}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        template=lambda _: hash_resources("report/model_card.md"),
        verified=cache.verify_key("export_model"),
    script:
        "../workflow_scripts/export_model.py"

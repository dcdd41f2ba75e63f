# Attribute the predictions of each model to regions and edges.


rule attribute:
    """Attribute each fold's held-out subjects to regions."""
    input:
        **MODEL_DATA,
        **MODEL_FOLDS,
        models=models_of("main"),
        subjects=when(fits.bind(FitInputs.is_closed_form), content_of("assign_folds.subjects")),
        covariates=when(fits.bind(FitInputs.is_closed_form), content_of("select_runs.covariates")),
    output:
        **cache.declare_outputs(
            "attribute/{outcome}/{atlas}/{model}",
            attributions="attributions.npz",
            checks="checks.tsv",
        ),
    log:
        cache.declare_log("attribute/{outcome}/{atlas}/{model}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_explanation_threads
    resources:
        **estimator.estimate_for_model(),
    params:
        **create_model_params(),
        verified=cache.verify_key("attribute"),
    script:
        "../workflow_scripts/attribute.py"


checkpoint run_explainer:
    """Rank regions by an explainer. Its selections are retrained only if the ranks change."""
    input:
        **MODEL_DATA,
        **MODEL_FOLDS,
        models=lambda w: fits[w].request_models(w, *fits[w].list_explained_experiments()),
    output:
        **cache.declare_outputs(
            "run_explainer/{outcome}/{atlas}/{model}/{explainer}", rankings="rankings.json"
        ),
    log:
        cache.declare_log("run_explainer/{outcome}/{atlas}/{model}/{explainer}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_explanation_threads
    resources:
        **estimator.estimate_for_model(),
    params:
        **create_model_params(),
        explainer_code=lambda w: fits[w].hash_explainers(),
        sample_size=get_setting("selection.sample"),
        verified=cache.verify_key("run_explainer"),
    script:
        "../workflow_scripts/run_explainer.py"


rule compute_patterns:
    """Compute a linear model's Haufe pattern and its split-half reliability."""
    input:
        **MODEL_FOLDS,
        connectivity=fits.bind(FitInputs.request_connectivity),
        whole=models_of("whole"),
        halves=models_of("halves"),
        atlas=content_of("build_atlas.atlas"),
    output:
        **cache.declare_outputs(
            "compute_patterns/{outcome}/{atlas}/{model}",
            patterns="patterns.tsv",
            pattern_reliability="pattern_reliability.tsv",
        ),
    log:
        cache.declare_log("compute_patterns/{outcome}/{atlas}/{model}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate_for_model(),
    params:
        **create_model_params(),
        verified=cache.verify_key("compute_patterns"),
    script:
        "../workflow_scripts/compute_patterns.py"


rule tabulate_concepts:
    """Tabulate CLCEM's concepts."""
    input:
        **MODEL_FOLDS,
        connectivity=fits.bind(FitInputs.request_connectivity),
        models=models_of("main"),
        atlas=content_of("build_atlas.atlas"),
        subjects=content_of("assign_folds.subjects"),
    output:
        **cache.declare_outputs(
            "tabulate_concepts/{outcome}/{atlas}/{model}",
            concepts="concepts.tsv",
            contributions="contributions.tsv",
        ),
    log:
        cache.declare_log("tabulate_concepts/{outcome}/{atlas}/{model}"),
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(),
    params:
        **create_model_params(),
        verified=cache.verify_key("tabulate_concepts"),
    script:
        "../workflow_scripts/tabulate_concepts.py"

from snakemake.io import ancient

from boldlens.settings.trained import read_stored_timing
from boldlens.study.inputs import resolve_auto_atlases

PARCELS = {
    "parcels": unkeyed(
        lambda w: expand(rules.parcellate.output.parcels, batch=data.list_batches(w.atlas))
    ),
    "parcel_index": unkeyed(
        lambda w: expand(rules.parcellate.output.ids, batch=data.list_batches(w.atlas))
    ),
}


rule simulate:
    """Write a simulated cohort with a planted effect."""
    output:
        **cache.declare_outputs("simulate", participants="simulated/participants.csv"),
    log:
        cache.declare_log("simulate"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_exclusive_threads
    params:
        simulation=lambda _: study.declared.simulation.model_dump(mode="json"),
        seed=lambda _: study.declared.seed,
        label=lambda _: "Gender" if study.declared.label.casefold() == "gender" else "Group",
        verified=cache.verify_key("simulate"),
    script:
        "../workflow_scripts/simulate.py"


if study.download_marker:

    checkpoint download_series:
        """Download ABIDE's or HCP's region series. The other jobs are known only afterwards."""
        output:
            marker=study.download_marker,
        log:
            f"{cache.directory}/download_series/job.log",
        localrule: True
        conda:
            "../envs/boldlens.yaml"
        params:
            settings=lambda _: study.declared.model_dump(mode="json"),
            atlases=lambda _: resolve_auto_atlases(study.declared, []).atlases,
        script:
            "../workflow_scripts/download_series.py"


rule discover_runs:
    """List an atlas's runs, with a signature of each file."""
    input:
        simulation=SIMULATION,
    output:
        **cache.declare_outputs("discover_runs/{atlas}", runs="runs.json"),
    log:
        cache.declare_log("discover_runs/{atlas}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        runs=lambda wildcards: data.describe_runs(wildcards.atlas),
        verified=cache.verify_key("discover_runs"),
    script:
        "../workflow_scripts/discover_runs.py"


rule build_atlas:
    """Build an atlas from its files, which are downloaded if absent, or from region tables."""
    input:
        simulation=after(SIMULATION),
    output:
        **cache.declare_outputs(
            "build_atlas/{atlas}", atlas="atlas.npz", regions="atlases/{atlas}.tsv"
        ),
    log:
        cache.declare_log("build_atlas/{atlas}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        recipe=unkeyed(lambda wildcards: data.describe_atlas(wildcards.atlas)),
        origin=lambda wildcards: data.identify_atlas(wildcards.atlas),
        verified=cache.verify_key("build_atlas"),
    script:
        "../workflow_scripts/build_atlas.py"


rule check_headers:
    """Check a study of dense series before any of them is read."""
    input:
        runs=output_of("discover_runs.runs", atlas=ATLASES),
        atlases=output_of("build_atlas.atlas", atlas=ATLASES),
    output:
        **cache.declare_outputs("check_headers", marker="headers.txt"),
    log:
        cache.declare_log("check_headers"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        settings=study.dump_settings(),
        study=lambda _: data.study_json,
        data_directory=get_data_directory,
        verified=cache.verify_key("check_headers"),
    script:
        "../workflow_scripts/check_headers.py"


rule parcellate:
    """Average a batch of dense runs within the regions of every atlas that they lack."""
    input:
        images=lambda wildcards: ancient(data.list_dense_files(wildcards.batch)),
        atlases=content_of("build_atlas.atlas", atlas=lambda w: data.list_batch_atlases(w.batch)),
        check=when(lambda w: not data.is_parcellated(w.batch), output_of("check_headers.marker")),
    output:
        parcels=f"{cache.directory}/parcellate/{{batch}}/parcels.npz",
        ids=f"{cache.directory}/parcellate/{{batch}}/index.json",
    log:
        f"{cache.directory}/parcellate/{{batch}}/job.log",
    conda:
        "../envs/boldlens.yaml"
    resources:
        **estimator.estimate(memory_mb=(3000, 0), seconds=(900, 0.2)),
    params:
        runs=lambda wildcards: data.describe_batch(wildcards.batch),
    script:
        "../workflow_scripts/parcellate.py"


rule clean_series:
    """Screen, denoise and resample an atlas's runs, and look for duplicates."""
    input:
        **PARCELS,
        runs=output_of("discover_runs.runs"),
        atlas=output_of("build_atlas.atlas"),
    output:
        **cache.declare_outputs(
            "clean_series/{atlas}",
            series="work/{atlas}/series.npy",
            segments="work/{atlas}/segments.tsv",
            amplitudes="work/{atlas}/amplitudes.npy",
            runs="runs.json",
            timing="timing.json",
            pairs="pairs.tsv",
            signatures="signatures.npz",
            connectome="connectome.npy",
        ),
    log:
        cache.declare_log("clean_series/{atlas}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_shared_threads
    resources:
        **estimator.estimate((2000, 1), (900, 1), size=lambda w: data.count_bytes(w.atlas)),
    params:
        **create_cleaning_params(),
        trained_timing=lambda wildcards: read_stored_timing(wildcards.atlas, study.settings),
        verified=cache.verify_key("clean_series"),
    script:
        "../workflow_scripts/clean_series.py"


rule window:
    """Choose an atlas's window. Windows are an index into the series, and are never copied."""
    input:
        runs=output_of("clean_series.runs"),
        timing=output_of("clean_series.timing"),
    output:
        **cache.declare_outputs(
            "window/{atlas}", timing="timing.json", short="short.tsv", frames="frames.tsv"
        ),
    log:
        cache.declare_log("window/{atlas}"),
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        windows=get_setting("windows"),
        verified=cache.verify_key("window"),
    script:
        "../workflow_scripts/window.py"


checkpoint compute_connectivity:
    """Measure each usable run's connectivity. Models are refitted only if these numbers change."""
    input:
        series=content_of("clean_series.series"),
        segments=content_of("clean_series.segments"),
        amplitudes=content_of("clean_series.amplitudes"),
        timing=content_of("clean_series.timing"),
        check=CHECK,
    output:
        **cache.declare_outputs(
            "compute_connectivity/{atlas}/{measure}",
            vectors="vectors.npy",
            runs="runs.tsv",
            metadata="metadata.json",
        ),
    log:
        cache.declare_log("compute_connectivity/{atlas}/{measure}"),
    conda:
        "../envs/boldlens.yaml"
    threads: estimator.count_shared_threads
    resources:
        **estimator.estimate((2000, 2), (900, 0.5)),
    params:
        verified=cache.verify_key("compute_connectivity"),
    script:
        "../workflow_scripts/compute_connectivity.py"

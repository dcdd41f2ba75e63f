from boldlens.results.layout import PUBLIC_PATTERN
from boldlens.workflow.launcher import TARGETS


rule publish:
    """Copy a target's files from the cache to their stable names, and remove outdated ones."""
    input:
        lambda wildcards: publication.list_inputs(wildcards.target),
    output:
        receipt=publication.get_receipt("{target}"),
    log:
        publication.get_receipt("{target}") + ".log",
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        request=lambda _: publication.describe_request(),
        results=lambda _: str(study.declared.results),
        kind=publication.kind,
    script:
        "../workflow_scripts/publish.py"


rule request_file:
    """Let a published file's path be a target, or an input of another workflow's rule."""
    input:
        publication.get_receipt("{path}"),
    output:
        update(f"{study.results}/{{path}}"),
    log:
        publication.get_receipt("{path}") + ".request.log",
    wildcard_constraints:
        path=PUBLIC_PATTERN,
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    shell:
        "true"


rule clean:
    """Delete the cached outputs that only earlier settings, data or code need."""
    input:
        lambda _: publication.list_clean_inputs(),
    log:
        f"{study.results}/logs/clean.log",
    localrule: True
    conda:
        "../envs/boldlens.yaml"
    params:
        retained_paths=lambda _: publication.list_retained_paths(),
        results=lambda _: str(study.declared.results),
    script:
        "../workflow_scripts/clean.py"


for target in TARGETS:
    if target != "clean":

        rule:
            """Make and publish the files of this target."""
            name:
                target
            input:
                publication.get_receipt(target),

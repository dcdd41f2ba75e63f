"""The contents of provenance.json and dataset_description.json."""

from typing import Any

from boldlens.cohort.layouts.abide import parse_abide_pipeline
from boldlens.results.provenance import build_provenance
from boldlens.version import __version__
from boldlens.workflow.data import DataInputs
from boldlens.workflow.outcome_list import OutcomeListProducts
from boldlens.workflow.products import Products
from boldlens.workflow.study import Study

_BIDS_VERSION = "1.10.0"


def describe_provenance(
    study: Study, data: DataInputs, products: Products | OutcomeListProducts
) -> dict[str, Any]:
    """Record the settings, the software and the inputs."""
    settings, inventory = study.settings, study.inventory
    sources = [source for source in inventory.cohort.sources if not source.fault]
    pipelines = {
        atlas: parse_abide_pipeline(next(s.path for s in sources if s.atlas == atlas))
        for atlas in (settings.atlases if settings.layout == "abide" else ())
    }
    facts = {"relative_rms": data.has_relative_rms, "pipelines": pipelines}
    definitions = map(data.get_definition, settings.atlases)
    return build_provenance(settings, inventory.cohort, definitions, products.absent, facts) | {
        "trained": _describe_trained_study(study.manifest) if study.manifest else None,
        "inputs": {
            inventory.get_relative_path(path): {"bytes": signature[0], "modified_ns": signature[1]}
            for path, signature in inventory.signatures.items()
            if signature and not settings.simulated
        },
    }


def describe_dataset(study: Study) -> dict[str, Any]:
    """Describe the results as a BIDS derivative."""
    description = "Cross-validated prediction of an outcome from fMRI, with tests of its regions."
    return {
        "Name": study.settings.study + (f" ({study.remark})" if study.remark else ""),
        "BIDSVersion": _BIDS_VERSION,
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "boldlens", "Version": __version__, "Description": description}],
    }


def _describe_trained_study(manifest: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept no counts of subjects."""
    counts = []
    for moments_by_model in manifest["predictions"].values():
        for moments in moments_by_model.values():
            counts += [values[0] for values in moments.values()]
    subject_count = max(counts, default=None)
    return {"study": manifest["study"], "boldlens": manifest["boldlens"], "subjects": subject_count}

"""The contents of provenance.json."""

import platform
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from typing import Any

from boldlens.atlases.catalog import AtlasDefinition
from boldlens.cohort.records import Cohort
from boldlens.settings import Settings
from boldlens.version import FORMAT_VERSION, __version__

_PACKAGES = ("snakemake", "torch", "numpy", "scipy", "pandas", "scikit-learn", "statsmodels")


def build_provenance(
    settings: Settings,
    cohort: Cohort,
    definitions: Iterable[AtlasDefinition],
    absent: Mapping[str, str],
    data_facts: Mapping[str, Any],
) -> dict[str, Any]:
    """Record the settings and the software. `data_facts` override those of `cohort.sources`."""
    classes = cohort.outcome.classes
    sources = [source for source in cohort.sources if not source.fault]
    values = settings.model_dump(mode="json", fallback=repr)
    values |= {"results_dir": None, "verbose": False}
    values |= {"data_dir": None} if settings.simulated else {}
    versions = {"boldlens": __version__, "python": platform.python_version()}
    data = {
        "formats": sorted({source.format for source in sources}),
        "filtered": sorted({source.filtered for source in sources}),
        "denoised": sorted({source.denoised for source in sources}),
        "grouped_by": cohort.grouped_by,
        "per_session": any(subject.session for subject in cohort.subjects),
        "restricted": cohort.restricted,
        "spaces": sorted({source.space for source in sources} - {""}),
        "censored": any(source.outliers for source in sources),
        "relative_rms": False,
        "pipelines": {},
    }
    return {
        "format_version": FORMAT_VERSION,
        "versions": versions | {name: version(name) for name in _PACKAGES},
        "simulated": settings.simulated,
        "outcome": cohort.outcome.as_json(),
        "classes": {"negative": classes[0], "positive": classes[1]} if len(classes) == 2 else None,
        "settings": values,
        "data": data | dict(data_facts),
        "trained": None,
        "atlases": {d.name: {"citation": d.citation, "terms": d.terms} for d in definitions},
        "absent": absent,
        "inputs": {},
    }

"""How well does fMRI predict an outcome, and which brain regions carry it?

The workflow is the command `boldlens`. From Python, use `cross_validate`, the scikit-learn
estimators `Classifier` and `Regressor`, `load` for a completed study, `compare` for two, and
`check_model`.
"""

from boldlens.version import FORMAT_VERSION, __version__
lazy from boldlens.api.checking import check_model
lazy from boldlens.api.comparison import compare
lazy from boldlens.api.cross_validation import cross_validate
lazy from boldlens.api.estimators import Classifier, Regressor
lazy from boldlens.api.stored import load

__all__ = [
    "FORMAT_VERSION",
    "Classifier",
    "Regressor",
    "__version__",
    "check_model",
    "compare",
    "cross_validate",
    "load",
]

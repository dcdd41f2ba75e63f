"""The registry of data directory layouts."""

from boldlens.cohort.layouts import abide, fmriprep, halfpipe, hcp, table, xcpd
from boldlens.cohort.layouts.layout import Layout
from boldlens.errors import UserError, suggest_closest_name

LAYOUTS = {
    "simulated": hcp.SIMULATED,
    "hcp": hcp.LAYOUT,
    "fmriprep": fmriprep.LAYOUT,
    "xcpd": xcpd.LAYOUT,
    "halfpipe": halfpipe.LAYOUT,
    "abide": abide.LAYOUT,
    "table": table.LAYOUT,
}


def get_layout(name: str) -> Layout:
    """Look up the layout that the setting `layout` names."""
    if name not in LAYOUTS:
        raise UserError(f"`layout` cannot be '{name}'. {suggest_closest_name(name, LAYOUTS)}")
    return LAYOUTS[name]

"""The Sphinx configuration. Build the site with `sphinx-build -W docs results/site`."""

from boldlens import __version__

project = "boldlens"
release = __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"boldlens {release}"
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings state each parameter's type and shape
napoleon_use_ivar = True
napoleon_use_rtype = False

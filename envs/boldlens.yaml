# For `--sdm conda`. The post-deploy script adds the packages, whose versions are stated once, in
# pyproject.toml and constraints.txt.
channels:
  - conda-forge
dependencies:
  - python=3.15
  - pip

"""Metrics with intervals, comparisons of models, and tests of overlap between atlases."""

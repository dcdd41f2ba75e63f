"""Helpers that list and read the runs that a layout discovers."""

from boldlens.cohort.discovery import find_sources
from boldlens.series.recording import read_recording
from tests.builders import build_glasser


def list_runs(settings):
    return [(source.subject, source.run) for source in find_sources(settings)]


def read_first_recording(settings):
    return read_recording(find_sources(settings)[0], build_glasser(), settings, None)

"""The versions of the package and of its stored format."""

__version__ = "0.3.0"

# Of everything stored under a results directory. Incrementing it requires a tested migration.
FORMAT_VERSION = 3

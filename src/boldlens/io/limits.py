"""Size limits that are checked before an input is parsed. All far exceed real data."""

from pathlib import Path

from boldlens.errors import UserError

MAX_SUBJECTS = 200_000
MAX_REGIONS = 5_000
MAX_FEATURES = 10_000  # columns per block
MAX_OUTCOMES = 2_000
MAX_FRAMES = 100_000
MAX_TABLE_BYTES = 500_000_000
MAX_TABLE_ROWS = 1_000_000
MAX_TABLE_CELLS = 50_000_000
MAX_WORKBOOK_ROWS = 200_000
MAX_WORKBOOK_COLUMNS = 10_000
MAX_WORKBOOK_CELLS = 10_000_000
MAX_HEADER_BYTES = 200_000_000  # of a CIFTI or NIfTI file
MAX_VOXELS = 50_000_000  # per frame
MAX_SURFACE_VALUES = 1_000_000_000  # per GIFTI file, which is read into memory


def check_limit(count: int, limit: int, unit: str, path: str | Path = "") -> None:
    """Raise a `UserError` if `count` exceeds `limit`. `unit` is a plural noun, such as frames."""
    if count > limit:
        raise UserError(
            f"{count:,} {unit} are more than the limit of {limit:,}. "
            "Check that this is the right input, or split it.",
            path,
        )


def check_partial_count(count: int, limit: int, unit: str, path: str | Path) -> None:
    """Raise a `UserError` if the running `count` of a partly read file exceeds `limit`."""
    if count > limit:
        raise UserError(
            f"the file has more than the limit of {limit:,} {unit}. Check that this is the right "
            "input, and delete the rows and columns that the study does not need.",
            path,
        )

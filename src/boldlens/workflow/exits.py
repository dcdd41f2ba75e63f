"""End a Snakefile with a plain message."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from boldlens.errors import UserError, print_error


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Show a user's error as a plain message, which Snakemake would wrap in a traceback."""
    try:
        yield
    except (UserError, OSError) as error:
        if isinstance(error, OSError):
            cause = f"{error.strerror}. Check the disk and the directory's permissions."
            error = UserError(cause, error.filename or "")
        print_error(str(error))
        sys.exit(1)

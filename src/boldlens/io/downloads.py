"""Cached downloads, with retries on transient failures."""

from http import HTTPStatus
from pathlib import Path

from platformdirs import user_cache_path
lazy import pooch
lazy import tenacity

from boldlens.errors import UserError
from boldlens.io.files import compute_checksum, get_input_size

_MAX_ATTEMPTS = 6
_BACKOFF_SECONDS = 0.25  # before the first retry; it doubles with each further one
_TRANSIENT_CLIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class RemoteFileMissingError(UserError):
    """The server answered 404."""


class _EmptyResponseError(OSError):
    """The server answered 200 with an empty body."""


def get_cache_directory(name: str) -> Path:
    """Return the directory of the user's cache for downloads of the kind `name`."""
    return user_cache_path("boldlens") / name


def fetch_file(url: str, path: Path, sha256: str | None = None) -> Path:
    """Download `url` to `path` atomically, unless a non-empty file is there.

    Connection errors, 5xx responses, and empty, truncated or corrupt bodies are retried with
    exponential backoff.
    """
    if path.is_symlink() or (path.exists() and path.stat().st_size):
        get_input_size(path)
        if sha256 and compute_checksum(path) != sha256:
            raise UserError(
                "this is not the expected file (its checksum differs). Move or delete it to "
                "download the expected file.",
                path,
            )
        return path

    pooch.get_logger().setLevel("ERROR")
    retry = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_transient),
        stop=tenacity.stop_after_attempt(_MAX_ATTEMPTS),
        wait=tenacity.wait_exponential(_BACKOFF_SECONDS),
        reraise=True,
    )
    try:
        path.unlink(missing_ok=True)  # pooch would accept an empty file as cached
        retry(pooch.retrieve, url, sha256, path.name, path.parent, downloader=_download_nonempty)
    except (OSError, ValueError) as error:  # from `requests`, and from pooch's checksum test
        error_type = (
            RemoteFileMissingError if _get_status(error) == HTTPStatus.NOT_FOUND else UserError
        )
        message = f"{_describe_failure(error)} Or fetch {url} yourself and save it under this name."
        raise error_type(f"the download failed: {message}", path) from None
    return path


def _download_nonempty(url: str, output_file: str, registry: object) -> None:
    pooch.HTTPDownloader()(url, output_file, registry)
    if not Path(output_file).stat().st_size:
        raise _EmptyResponseError


def _get_status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_transient(error: BaseException) -> bool:
    if status := _get_status(error):
        return status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _TRANSIENT_CLIENT_STATUSES
    is_disk_error = bool(getattr(error, "strerror", None))
    return isinstance(error, OSError | ValueError) and not is_disk_error


def _describe_failure(error: OSError | ValueError) -> str:
    """Return the cause and the fix."""
    resume = "Run the same command later; completed files are kept."
    if status := _get_status(error):
        return (
            f"the server answered {status}. {resume if _is_transient(error) else 'Check the URL.'}"
        )
    if isinstance(error, _EmptyResponseError):
        return f"the server sent an empty file {_MAX_ATTEMPTS} times. {resume}"
    if not isinstance(error, OSError):
        return f"it arrived with the wrong checksum {_MAX_ATTEMPTS} times. {resume}"
    if error.strerror:
        return f"{error.strerror}. Check the disk and the directory's permissions."
    return "the connection failed. Run the same command on a machine with network access."

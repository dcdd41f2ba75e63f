import hashlib
import itertools
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from boldlens.cohort.layouts import abide
from boldlens.errors import UserError
from boldlens.io import downloads
from boldlens.io.downloads import RemoteFileMissingError, fetch_file
from tests.builders import make_settings, write_file

CHECKSUM = hashlib.sha256(b"atlas").hexdigest()


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    monkeypatch.setattr(downloads, "_BACKOFF_SECONDS", 0)


@contextmanager
def serve_unreliably(failures, get_body=lambda path: b"atlas"):
    """Answer the first requests for each path with `failures`. Yield the URL and the requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body, attempt = get_body(self.path), requests.count(self.path)
            requests.append(self.path)
            failure = next(itertools.islice(failures, attempt, None), None)
            if failure == "disconnect":
                return
            body = b"" if failure == "empty" else body
            self.send_response(failure if isinstance(failure, int) else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:2] if failure == "truncated" else body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_a_file_is_fetched_once(tmp_path):
    with serve_unreliably([]) as (url, requests):
        for _ in range(2):
            assert fetch_file(url, tmp_path / "cache" / "a.nii", CHECKSUM).read_text() == "atlas"
    assert len(requests) == 1


@pytest.mark.parametrize("sha256", [None, CHECKSUM])
def test_transient_failures_are_retried(tmp_path, sha256):
    with serve_unreliably([503, "empty", "truncated", "disconnect", 429]) as (url, _):
        assert fetch_file(url, tmp_path / "a.nii", sha256).read_text() == "atlas"
    assert [path.name for path in tmp_path.iterdir()] == ["a.nii"]


def test_abide_is_downloaded_completely_from_an_unreliable_server(tmp_path):
    file_ids = [f"NYU_{index:07d}" for index in range(40)]

    def get_body(path):
        return ("\n".join(["FILE_ID", *file_ids]) if path.endswith(".csv") else path).encode()

    with serve_unreliably([503, "empty"], get_body) as (url, _):
        abide.download_abide_series(tmp_path, "cc200", make_settings(abide={"url": url}))
    paths = list(tmp_path.rglob("*.1D"))
    assert len(paths) == 40
    assert all(path.read_text() == f"/{path.relative_to(tmp_path)}" for path in paths)


def test_an_empty_cached_file_is_replaced(tmp_path):
    with serve_unreliably([]) as (url, _):
        assert fetch_file(url, write_file(tmp_path / "a.1D", "")).read_text() == "atlas"


@pytest.mark.parametrize(
    ("failure", "message", "attempts"),
    [
        (None, "wrong checksum", 6),
        (404, "404. Check the URL", 1),
        (503, "503. Run the same command later", 6),
        ("empty", "an empty file", 6),
        ("disconnect", "network access", 6),
    ],
)
def test_a_persistent_failure_names_the_fix_and_leaves_no_file(
    tmp_path, failure, message, attempts
):
    with (
        serve_unreliably([failure] * 9, lambda _: b"other") as (url, requests),
        pytest.raises(UserError, match=f"{message}.*fetch {url} yourself") as error,
    ):
        fetch_file(url, tmp_path / "a.nii", CHECKSUM)
    assert (len(requests), error.type is RemoteFileMissingError) == (attempts, failure == 404)
    assert not list(tmp_path.iterdir())


def test_existing_file_with_wrong_checksum_is_not_overwritten(server, tmp_path):
    path = write_file(tmp_path / "a.nii", "local")
    with pytest.raises(UserError, match="checksum differs"):
        fetch_file(f"{server[1]}/a.nii", path, CHECKSUM)
    assert path.read_text() == "local"

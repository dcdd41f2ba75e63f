import os
import subprocess
import sys
import threading
import warnings
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import scipy.linalg  # noqa: F401 (loads its BLAS, so that the thread limit applies to it)
import torch
from filelock import FileLock
from hypothesis import settings as hypothesis_settings
from threadpoolctl import threadpool_limits

from boldlens.atlases.build import build_atlas
from boldlens.atlases.catalog import get_atlas_definition
from boldlens.training.cuda import Cuda, FallbackWarning
from boldlens.training.device import Device
from tests.builders import make_settings
from tests.fake_cuda import enable_fake_cuda
from tests.fitting import SEED

hypothesis_settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None)
hypothesis_settings.load_profile("quick")
torch.set_num_threads(1)  # as in a job
threadpool_limits(1)  # pytest-xdist already has a process per core


def pytest_collection_modifyitems(config, items):
    """Without a GPU, deselect the tests that need one. Each also runs on the fake GPU."""
    if not torch.cuda.is_available():
        gpu_items = [item for item in items if item.get_closest_marker("gpu")]
        config.hook.pytest_deselected(items=gpu_items)
        items[:] = [item for item in items if item not in gpu_items]


@pytest.fixture(autouse=True)
def seeded_torch():
    """Make each test independent of the previous ones."""
    torch.manual_seed(SEED)


@pytest.fixture(scope="session")
def real_data():
    """Real atlases, CIFTI files and cohorts, whose terms keep them out of the repository."""
    directory = os.environ.get("BOLDLENS_TEST_DATA")
    if not directory:
        pytest.skip("needs real data: set BOLDLENS_TEST_DATA")
    return Path(directory).resolve()


@pytest.fixture(scope="session")
def real_cohorts(real_data, tmp_path_factory):
    """Unpacked once for all workers."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cohorts"
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            subprocess.run([sys.executable, real_data / "unpack", directory], check=True)
    return directory


@pytest.fixture(scope="session")
def real_atlas(real_data):
    settings = make_settings(atlas_dir=real_data / "atlases")
    return lambda name: build_atlas(get_atlas_definition(name, settings))


@pytest.fixture
def server(tmp_path):
    """A directory served on the loopback interface, and its URL."""

    class SilentHandler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    directory = tmp_path / "served"
    directory.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SilentHandler, directory=directory)) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield directory, f"http://127.0.0.1:{http.server_port}"
        http.shutdown()


@pytest.fixture
def fake_gpu():
    """A factory of fake GPUs. A fallback from the fast path raises an error."""
    with enable_fake_cuda(), warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        yield Cuda


@pytest.fixture(params=["fake_gpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def gpu(request):
    """A factory of GPUs: the fake one, and a real one if available."""
    yield from _iter_device_factory(request)


@pytest.fixture(params=["cpu", "fake_gpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def hardware(request):
    """A factory of each kind of device."""
    yield from _iter_device_factory(request)


def _iter_device_factory(request):
    with warnings.catch_warnings():
        warnings.simplefilter("error", FallbackWarning)
        real = {"cpu": Device, "cuda": Cuda}
        yield real.get(request.param) or request.getfixturevalue("fake_gpu")

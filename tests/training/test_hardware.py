import os
import re
import subprocess
import sys
import tempfile
import warnings

import numpy as np
import pytest
import torch

from boldlens.errors import UserError
from boldlens.io import PROJECT_ROOT
from boldlens.training import hardware, probe
from boldlens.training.progress import Progress
from boldlens.training.storage import load_fitted_models
from tests.builders import make_settings, write_file
from tests.fitting import make_cross_validation, make_fit, make_fitter, simulate_planted_series
from tests.workflow.invoke import FAST_WORKFLOW_SETTINGS, run_snakemake

TRAINING = make_settings(
    training={"precision": "float32", "side_by_side": 3, "fast_path": False}
).training
OLD_DRIVER_ERROR = "The NVIDIA driver on your system is too old (found version 12020)."
OLD_GPU_ERROR = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def stub_nvidia_smi(tmp_path, monkeypatch):
    """Stub nvidia-smi with two GPUs, and prevent changes to the allocator of the test process."""
    write_file(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'GPU 0: A'\necho 'GPU 1: B'\n").chmod(
        0o755
    )
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(hardware, "configure_malloc", lambda: None)


def inject_kernel_failure(monkeypatch, message, *indices):
    original_kernel = probe.run_test_kernel

    def run_test_kernel(index):
        if index in indices:
            raise RuntimeError(message)
        original_kernel(index)

    monkeypatch.setattr(probe, "run_test_kernel", run_test_kernel)


def test_gpu_locks_are_exclusive_and_released():
    gpu_ids = {0: "0", 1: "1"}
    with hardware.acquire_gpu(gpu_ids) as first, hardware.acquire_gpu(gpu_ids) as second:
        assert (first, second) == (0, 1)
    with hardware.acquire_gpu(gpu_ids) as reacquired:
        assert reacquired == 0


@pytest.mark.parametrize(("visible", "expected"), [(None, ["0", "1"]), ("1", ["1"]), ("", [])])
def test_list_gpus_respects_cuda_visible_devices(monkeypatch, visible, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert hardware.list_gpus() == expected


def test_cpu_build_is_detected_without_importing_torch(tmp_path):
    write_file(tmp_path / "torch" / "__init__.py", "raise SystemExit('imported')")
    write_file(tmp_path / "torch" / "version.py", "cuda: Optional[str] = None\nhip = None\n")
    code = (
        "from boldlens.training.hardware import count_usable_gpus as count; print(*count('auto'))"
    )
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(PROJECT_ROOT / "src")])}
    output = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | paths, text=True
    )
    assert output.startswith("0 No GPU can be used: the installed torch is a CPU build. Install")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_workflow_reports_unusable_gpus_once_and_uses_the_cpu(tmp_path):
    settings = FAST_WORKFLOW_SETTINGS | {
        "atlases": ["tiles100"],
        "models": ["mean_mlp"],
        "folds": 2,
    }
    settings |= {"simulation": {"subjects": 24, "frames": 64}, "training": {"epochs": 1}}
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "98,99"}  # the stub lists them; no driver does
    output = run_snakemake(tmp_path, settings, "performance", env=hidden).output
    assert output.count("No GPU can be used") == 1
    (fitted_model,) = load_fitted_models(
        next(tmp_path.glob("results/demo/models/main/**/fold-1.*"))
    )
    assert fitted_model.hardware["device"] == "CPU"


def test_subprocess_probe_matches_in_process_probe(monkeypatch):
    monkeypatch.setattr(hardware, "_is_cpu_build", lambda: False)
    count, message = hardware.count_usable_gpus("auto")
    assert count == torch.cuda.device_count()
    assert count or message == f"No GPU can be used: {probe.probe_gpu(0)}"


@pytest.mark.parametrize(
    ("program", "count", "pattern"),
    [
        ("""print('["", ""]')""", 2, "^$"),
        ("""print('["", "it is old."]')""", 1, "^Only 1 of 2 GPUs can be used: it is old.$"),
        ("raise SystemExit('libcudnn is missing')", 0, r"crashed \(libcudnn is missing\)"),
    ],
)
def test_only_gpus_that_pass_the_test_kernel_are_counted(program, count, pattern, monkeypatch):
    monkeypatch.setattr(hardware, "_is_cpu_build", lambda: False)
    monkeypatch.setattr(hardware, "_PROBE_COMMAND", (sys.executable, "-c", program))
    usable_count, message = hardware.count_usable_gpus("auto")
    assert usable_count == count
    assert re.search(pattern, message)
    if not count:
        with pytest.raises(UserError, match=f"`device` is cuda.*{pattern}"):
            hardware.count_usable_gpus("cuda")


def test_probe_is_skipped_if_no_gpu_is_listed_or_requested(monkeypatch):
    monkeypatch.delattr(hardware, "_probe_gpus_in_subprocess")
    assert hardware.count_usable_gpus("cpu") == (0, "")
    monkeypatch.setenv("PATH", "")
    assert hardware.count_usable_gpus("auto") == (0, "")
    with pytest.raises(UserError, match="lists none"):
        hardware.count_usable_gpus("cuda")


def test_old_driver_is_diagnosed_from_torch_warning(monkeypatch):
    def run_test_kernel(_):
        warnings.warn(f"CUDA initialization: {OLD_DRIVER_ERROR}", stacklevel=1)
        raise RuntimeError("No CUDA GPUs are available")

    monkeypatch.setattr(probe, "run_test_kernel", run_test_kernel)
    assert "Update the driver" in probe.probe_gpu(0)


def test_claimed_gpu_uses_the_training_settings(fake_gpu):
    with hardware.acquire_device("auto", True, TRAINING, 1) as device:
        assert torch.are_deterministic_algorithms_enabled()
    for gpu in (device, hardware.select_device("auto", TRAINING)):
        assert (str(gpu.torch), gpu.max_concurrent_fits, gpu.fast_path) == ("cuda:0", 3, False)
    assert not torch.are_deterministic_algorithms_enabled()
    for requested, has_slot in (("cpu", True), ("auto", False)):
        with hardware.acquire_device(requested, has_slot, TRAINING, 1) as device:
            assert device.name == "CPU"


def test_unusable_gpu_is_skipped(fake_gpu, monkeypatch):
    torch.cuda.device_count = lambda: 2  # the fixture restores it; monkeypatch would undo later
    inject_kernel_failure(monkeypatch, OLD_GPU_ERROR, 0)
    with hardware.acquire_device("cuda", True, TRAINING, 1) as device:
        assert device.torch.index == hardware.select_device("cuda", TRAINING).torch.index == 1


def test_failing_test_kernel_falls_back_to_the_cpu(fake_gpu, monkeypatch):
    series, labels = simulate_planted_series()
    cv = make_cross_validation(labels, training={"epochs": 1})
    fit = make_fit("mean_mlp")
    inject_kernel_failure(monkeypatch, OLD_GPU_ERROR, 0)
    with (
        pytest.warns(UserWarning, match="no kernels for this GPU"),
        hardware.acquire_device("auto", True, TRAINING, 1) as device,
    ):
        (actual,) = make_fitter("mean_mlp", series, cv, device).run([fit])
    (expected,) = make_fitter("mean_mlp", series, cv).run([fit])
    assert np.array_equal(actual.predictions["probability"], expected.predictions["probability"])
    with pytest.warns(UserWarning, match="Falling back to the CPU"):
        assert hardware.select_device("auto", TRAINING).name == "CPU"
    assert actual.trained.hardware["device"] == "CPU"


@pytest.mark.parametrize(
    ("requested", "pattern"), [("cuda", "`device` is cuda"), ("auto", "SLURM")]
)
def test_failure_of_a_required_or_granted_gpu_raises_user_error(
    requested, pattern, fake_gpu, monkeypatch
):
    inject_kernel_failure(monkeypatch, OLD_DRIVER_ERROR, 0)
    if requested == "auto":
        monkeypatch.setenv("SLURM_JOB_GPUS", "3")
    with (
        pytest.raises(UserError, match=f"{pattern}.*driver is too old"),
        hardware.acquire_device(requested, True, TRAINING, 1),
    ):
        pass


def test_progress_counts_epochs_and_fits():
    fractions = []
    progress = Progress(2, fractions.append)
    progress.record_epoch(0, 0.5)
    progress.record_completion(0)
    assert fractions == [0.25, 0.5]

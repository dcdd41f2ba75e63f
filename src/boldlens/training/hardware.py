"""GPU discovery, and the assignment of one device to each job. torch is imported lazily."""

import ctypes
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock, Timeout
lazy import torch

from boldlens.errors import UserError
from boldlens.io.files import make_slug
from boldlens.io.threads import count_cpus
from boldlens.settings import Training
lazy from boldlens.training.cuda import Cuda
lazy from boldlens.training.device import Device
lazy from boldlens.training.probe import probe_gpu

_PROBE_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("probe.py")))
_TIMEOUT_SECONDS = 180  # importing torch from a cluster's file system can take minutes
_NO_GPU_LISTED_REASON = (
    "`nvidia-smi` lists none, or CUDA_VISIBLE_DEVICES hides them. Check the driver."
)
_CPU_BUILD_REASON = (
    "the installed torch is a CPU build. Install a CUDA build "
    "(see https://pytorch.org/get-started/locally)."
)


def list_gpus() -> list[str]:
    """List the IDs of the visible NVIDIA devices in CUDA's order, without testing them."""
    listing = ""
    if executable := shutil.which("nvidia-smi"):
        with suppress(OSError, subprocess.TimeoutExpired):
            listing = _run_command(executable, "-L").stdout
    gpu_count = sum(line.startswith("GPU ") for line in listing.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not gpu_count:
        return [str(index) for index in range(gpu_count)]
    return [gpu_id for gpu_id in visible.split(",") if gpu_id.strip() not in ("", "-1")]


def count_usable_gpus(requested: str) -> tuple[int, str]:
    """Count the GPUs that pass the test kernel. It runs in a subprocess, to avoid importing torch.

    Parameters
    ----------
    requested : {"auto", "cpu", "cuda"}
        The setting `device`.

    Returns
    -------
    usable_count : int
    message : str
        Why the other listed GPUs are unusable, or "" if there are none.

    Raises
    ------
    UserError
        If `requested` is "cuda" and no GPU is usable.
    """
    gpu_ids = [] if requested == "cpu" else list_gpus()
    diagnoses = _probe_gpus_in_subprocess(len(gpu_ids)) if gpu_ids else []
    usable_count = diagnoses.count("")
    reason = " Also, ".join(dict.fromkeys(filter(None, diagnoses)))
    if requested == "cuda" and not usable_count:
        raise _create_no_gpu_error("`device` is cuda", reason or _NO_GPU_LISTED_REASON)
    if not reason:
        return usable_count, ""
    quantity = f"Only {usable_count} of {len(diagnoses)} GPUs" if usable_count else "No GPU"
    return usable_count, f"{quantity} can be used: {reason}"


@contextmanager
def acquire_device(
    requested: str, has_gpu_slot: bool, training: Training, thread_count: int, strict: bool = True
) -> Iterator[Device]:
    """Acquire a device for a job that runs neural networks, and configure the job's process.

    Snakemake limits the number of GPU jobs but does not assign GPUs, so this waits for an unlocked
    GPU that passes the test kernel. If none passes, it falls back to the CPU.

    Parameters
    ----------
    requested : {"auto", "cpu", "cuda"}
        The setting `device`.
    has_gpu_slot : bool
        Whether the job holds Snakemake's `gpu` resource. Without it, "auto" selects the CPU.
    strict : bool
        As in `Device.enable_determinism`.

    Raises
    ------
    UserError
        If no GPU is usable, although `requested` is "cuda" or SLURM granted a GPU.
    """
    torch.set_num_threads(min(thread_count, count_cpus()))
    configure_malloc()
    if requested == "cuda" or (requested == "auto" and has_gpu_slot):
        is_granted = bool(os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS"))
        candidates = dict(enumerate(list_gpus()[: torch.cuda.device_count()] or ["0"]))
        # SLURM reserves a job's only GPU exclusively, and numbers it 0 whichever GPU it is.
        is_shared = not (is_granted and len(candidates) == 1)
        while candidates:
            with acquire_gpu(candidates, is_shared) as index:
                reason = probe_gpu(index)
                if not reason:
                    device = _create_cuda_device(index, training)
                    with device.enable_determinism(strict):
                        yield device
                    return
            del candidates[index]
        _report_no_usable_gpu(requested, reason, is_granted)
    yield Device(training.precision)


def select_device(requested: str, training: Training) -> Device:
    """Return the first GPU that passes the test kernel, or the CPU, without process-wide changes.

    `requested` is the setting `device`. Raises `UserError` if it is "cuda" and no GPU is usable.
    """
    if requested == "cuda" or (requested == "auto" and (torch.cuda.device_count() or list_gpus())):
        for index in range(torch.cuda.device_count() or 1):
            reason = probe_gpu(index)
            if not reason:
                return _create_cuda_device(index, training)
        _report_no_usable_gpu(requested, reason, is_granted=False)
    return Device(training.precision)


@contextmanager
def acquire_gpu(gpu_ids: Mapping[int, str], use_lock: bool = True) -> Iterator[int]:
    """Wait for the file lock of any GPU in `gpu_ids`, and yield that GPU's index.

    The operating system releases the lock of a killed job.
    """
    if not use_lock:
        yield next(iter(gpu_ids))
        return
    lock_directory = Path(tempfile.gettempdir(), f"boldlens-{os.getuid()}")
    lock_directory.mkdir(exist_ok=True)
    while True:
        for index, gpu_id in gpu_ids.items():
            try:
                lock = FileLock(lock_directory / f"gpu-{make_slug(gpu_id)}.lock").acquire(
                    blocking=False
                )
            except Timeout:
                continue
            with lock:
                yield index
            return
        time.sleep(0.2)


def configure_malloc() -> None:
    """Make glibc retain freed memory for the rest of the process, so that steps can reuse it."""
    trim_threshold, mmap_threshold = -1, -3  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
    with suppress(OSError):  # the C library is not glibc
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(trim_threshold, 2**28)
        libc.mallopt(mmap_threshold, 2**25)


def _create_cuda_device(index: int, training: Training) -> Device:
    return Cuda(training.precision, index, training.side_by_side, training.fast_path)


def _report_no_usable_gpu(requested: str, reason: str, is_granted: bool) -> None:
    """Raise `UserError` if a GPU is required, and otherwise warn."""
    if is_granted or requested == "cuda":
        requirement = "SLURM granted a GPU" if is_granted else "`device` is cuda"
        raise _create_no_gpu_error(requirement, reason)
    warnings.warn(f"Falling back to the CPU, since no GPU can be used: {reason}", stacklevel=1)


def _create_no_gpu_error(requirement: str, reason: str) -> UserError:
    return UserError(f"{requirement}, but no GPU can be used: {reason} Or set `device: cpu`.")


def _probe_gpus_in_subprocess(gpu_count: int) -> list[str]:
    """Return each GPU's diagnosis, which is "" if the GPU works."""
    if _is_cpu_build():
        return [_CPU_BUILD_REASON] * gpu_count
    try:
        process = _run_command(*_PROBE_COMMAND)
        return json.loads(process.stdout.splitlines()[-1])
    except subprocess.TimeoutExpired:
        failure = f"timed out after {_TIMEOUT_SECONDS} s"
    except IndexError, ValueError:
        last_line = process.stderr.strip().rpartition("\n")[2]
        failure = f"crashed ({last_line or f'exit status {process.returncode}'})"
    reason = f"the test kernel {failure}. Check the driver and the installation of torch."
    return [reason] * gpu_count


def _is_cpu_build() -> bool:
    """Read torch's version file, since importing torch takes seconds."""
    module_spec = find_spec("torch")
    with suppress(OSError):
        if module_spec and module_spec.origin:
            source = Path(module_spec.origin).with_name("version.py").read_text()
            return bool(re.search(r"^cuda\b.*= None$", source, re.MULTILINE))
    return False


def _run_command(*arguments: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(arguments, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)

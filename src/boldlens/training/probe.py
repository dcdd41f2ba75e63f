"""Test a GPU by running a kernel. As a script, print each visible GPU's diagnosis as JSON."""

import json
import warnings

import torch

_INSTALL_HINT = "see https://pytorch.org/get-started/locally"


def probe_gpu(index: int) -> str:
    """Return why torch cannot use GPU `index` and how to fix it, or "" if the GPU works."""
    with warnings.catch_warnings(record=True) as caught:  # torch reports an old driver as a warning
        warnings.simplefilter("always")
        try:
            run_test_kernel(index)
        except Exception as error:  # the exception type depends on the build and the driver
            warning_messages = [str(warning.message) for warning in caught]
            return diagnose_error(" ".join([str(error), *warning_messages]))
    return ""


def run_test_kernel(index: int) -> None:
    """Run a small cuDNN convolution and cuBLAS product on GPU `index`, and check the result."""
    ones = torch.ones(4, 4, 4, device=f"cuda:{index}")
    sums = torch.nn.functional.conv1d(ones, ones)[..., 0]
    if (sums @ sums).mean().item() != 4 * 16**2:
        raise RuntimeError("incorrect result")


def diagnose_error(message: str) -> str:
    """Translate torch's error `message` into a cause and a fix."""
    torch_version = f"torch {torch.__version__}"
    lowercase = message.casefold()
    if "not compiled with cuda" in lowercase:
        return f"{torch_version} is a CPU build. Install a CUDA build ({_INSTALL_HINT})."
    if "driver" in lowercase and ("too old" in lowercase or "insufficient" in lowercase):
        return (
            f"the NVIDIA driver is too old for {torch_version}. Update the driver, or install a "
            f"build of torch for the CUDA version that `nvidia-smi` reports ({_INSTALL_HINT})."
        )
    if "no kernel image" in lowercase or "cuda capability" in lowercase:
        return (
            f"{torch_version} has no kernels for this GPU's compute capability. Install a build "
            f"that has, such as the CUDA 12.6 build for a V100, P100 or GTX 10xx ({_INSTALL_HINT})."
        )
    first_line = message.strip().partition("\n")[0]
    return (
        f"the test kernel failed in {torch_version} ({first_line}). Check with `nvidia-smi` that "
        "the GPU is free, and that the driver supports this build of torch."
    )


if __name__ == "__main__":
    print(json.dumps([probe_gpu(index) for index in range(torch.cuda.device_count() or 1)]))

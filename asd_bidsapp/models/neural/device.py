"""Selection of the training device, and its batch size and matrix product precision."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from asd_bidsapp.errors import UsageError

logger = logging.getLogger(__name__)

# On a CPU, batching is faster only while all weights of the batch fit in the cache.
MAX_CPU_BATCH_WEIGHTS = 2_100_000
# Bounds host memory, which stores the coordinates of every fold in the batch.
MAX_GPU_BATCH_SIZE = 128

CONTAINER_GPU_HINT = "pass --gpus all (Docker) or --nv (Singularity)"
# From the CUDA support matrix in PyTorch's RELEASE.md.
CUDA_BUILD_HINT = (
    "Build the image with --build-arg TORCH=cu126 (driver 525 or later; Maxwell to Hopper, such as "
    "V100, A100 and H100) or TORCH=cu130 (driver 580 or later; Turing to Blackwell). Outside a "
    "container, install that build of PyTorch."
)
OLD_DRIVER_PATTERN = re.compile(
    "too old|unsupported display driver|forward compatibility|unsupported PTX"
)
UNSUPPORTED_GPU_PATTERN = re.compile("no kernel image|invalid device function")


def choose_device(name: str) -> torch.device:
    """Return a working device for `name`: "auto", "cpu", "cuda" or "cuda:N".

    "auto" falls back to the CPU if the GPU is missing or unusable.

    Raises
    ------
    UsageError
        If `name` is invalid, or names a GPU that is missing or unusable.
    """
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", name):
        raise UsageError(f"--device={name} is invalid. Use auto, cpu, cuda or cuda:N.")
    if name == "cpu":
        return torch.device("cpu")
    device = torch.device("cuda" if name == "auto" else name)
    # PyTorch warns about the same problems that are reported below.
    with warnings.catch_warnings(action="ignore"):
        is_available = torch.cuda.is_available()
        if is_available and (device.index or 0) >= (device_count := torch.cuda.device_count()):
            raise UsageError(
                f"--device={name} is out of range: PyTorch finds {device_count} GPU(s), "
                "numbered from cuda:0."
            )
        kernel_error = _run_test_kernel(device)
    if is_available and kernel_error is None:
        return device
    kernel_error = kernel_error or ""
    # With an outdated driver, PyTorch reports the GPU as unavailable.
    is_present = is_available or bool(OLD_DRIVER_PATTERN.search(kernel_error))
    explanation = _explain_unusable_gpu(kernel_error) if is_present else _explain_missing_gpu()
    if name != "auto":
        raise UsageError(
            f"--device={name} requires a GPU, but {explanation} The group level also runs with "
            "--device cpu."
        )
    if is_present:
        logger.warning("Training on the CPU, because %s", explanation)
    return torch.device("cpu")


def _run_test_kernel(device: torch.device) -> str | None:
    """Run a kernel on `device`, and return PyTorch's error message, or None on success.

    `torch.cuda.is_available` is true even for a GPU that the build has no kernels for.
    """
    try:
        # CUDA's linear algebra library loads on first use, which fails if several threads trigger
        # it at once (PyTorch issue 90613). This call loads it before any worker starts.
        torch.linalg.eigh(torch.ones(1, 1, device=device)).eigenvalues.item()
    except (RuntimeError, AssertionError) as error:  # A CPU-only build raises AssertionError.
        return str(error).strip().partition("\n")[0].partition(". Please")[0]
    return None


def _explain_missing_gpu() -> str:
    if torch.version.cuda:
        return f"this PyTorch finds no GPU. In a container, {CONTAINER_GPU_HINT}."
    return (
        f"this PyTorch was built without CUDA. {CUDA_BUILD_HINT} "
        f"Then, in a container, {CONTAINER_GPU_HINT}."
    )


def _explain_unusable_gpu(error: str) -> str:
    build = f"this PyTorch, which was built for CUDA {torch.version.cuda}"
    if OLD_DRIVER_PATTERN.search(error):
        return f"the NVIDIA driver is too old for {build} ({error}). {CUDA_BUILD_HINT}"
    if UNSUPPORTED_GPU_PATTERN.search(error):
        return f"the GPU is not supported by {build} ({error}). {CUDA_BUILD_HINT}"
    return f"the GPU does not work ({error}). Check with nvidia-smi whether another job uses it."


def compute_batch_capacity(device: torch.device, weight_count: int, input_value_count: int) -> int:
    """Return how many networks of the given size to train together on `device`."""
    if device.type == "cpu":
        return max(1, MAX_CPU_BATCH_WEIGHTS // weight_count)
    free_bytes, _ = torch.cuda.mem_get_info(device)
    free_bytes += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    # Each weight also has a gradient, two moments, a best value and an unstacked original.
    required_bytes = 4 * (10 * weight_count + 8 * input_value_count)
    return max(1, min(int(0.7 * free_bytes) // required_bytes, MAX_GPU_BATCH_SIZE))


@contextmanager
def set_matmul_precision(device: torch.device, tf32: bool) -> Iterator[None]:
    """Set the precision of PyTorch's float32 matrix products for the duration of the context."""
    if device.type == "cuda":
        backend, precision = torch.backends.cuda.matmul, "tf32" if tf32 else "ieee"
    else:
        # MKL does not use AVX-512 on AMD CPUs, where oneDNN is twice as fast. Allowing bfloat16
        # selects oneDNN, which uses bfloat16 only with AMX, so no precision is lost.
        capabilities = torch.cpu.get_capabilities()
        prefers_onednn = capabilities.get("avx512_bf16") and not capabilities.get("amx_tile")
        backend = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
        precision = "bf16" if prefers_onednn else "ieee"
    original_precision, backend.fp32_precision = backend.fp32_precision, precision
    try:
        yield
    finally:
        backend.fp32_precision = original_precision

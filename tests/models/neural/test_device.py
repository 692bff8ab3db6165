"""Device selection and matrix product precision. The mocked errors are PyTorch's messages."""

from unittest import mock

import pytest
import torch

from asd_bidsapp.errors import UsageError
from asd_bidsapp.models.neural.device import choose_device, set_matmul_precision

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU "
    "driver by downloading and installing a new version"
)
NO_DRIVER = "Found no NVIDIA driver on your system. Please check that you have one"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging"
BUSY = "CUDA error: CUDA-capable device(s) is/are busy or unavailable"


@pytest.fixture
def logger_mock():
    with mock.patch("asd_bidsapp.models.neural.device.logger") as logger:
        yield logger


def mock_cuda(monkeypatch, is_available, kernel_error=None):
    """Mock a CUDA build with at most one GPU, on which a kernel raises `kernel_error`."""

    def create_tensor(*size, device):
        if kernel_error:
            raise RuntimeError(kernel_error)
        return torch.zeros(size)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: int(is_available))
    monkeypatch.setattr(torch, "ones", create_tensor)


@pytest.mark.parametrize(
    ("is_available", "kernel_error", "cause", "hint"),
    [
        pytest.param(False, OLD_DRIVER, "driver is too old", "--build-arg TORCH=cu126", id="old"),
        pytest.param(True, NO_KERNEL, "GPU is not supported", "--build-arg TORCH=cu126", id="arch"),
        pytest.param(True, BUSY, "busy or unavailable", "nvidia-smi", id="busy"),
    ],
)
def test_unusable_gpu_raises_or_falls_back(
    monkeypatch, logger_mock, is_available, kernel_error, cause, hint
):
    mock_cuda(monkeypatch, is_available, kernel_error)
    with pytest.raises(UsageError) as error:
        choose_device("cuda")
    assert choose_device("auto").type == "cpu"

    logger_mock.warning.assert_called_once()
    template, *arguments = logger_mock.warning.call_args.args
    warning = template % tuple(arguments)
    assert warning.startswith("Training on the CPU")
    for message in (str(error.value), warning):
        assert cause in message
        assert hint in message
        assert "--nv" not in message


def test_missing_gpu_falls_back_silently(monkeypatch, logger_mock):
    mock_cuda(monkeypatch, is_available=False, kernel_error=NO_DRIVER)
    assert choose_device("auto").type == "cpu"
    assert not logger_mock.method_calls
    with pytest.raises(UsageError, match=r"finds no GPU.*--nv"):
        choose_device("cuda")


def test_working_gpu_is_selected(monkeypatch):
    mock_cuda(monkeypatch, is_available=True)
    assert [str(choose_device(name)) for name in ("auto", "cuda:0")] == ["cuda", "cuda:0"]
    with pytest.raises(UsageError, match="PyTorch finds 1"):
        choose_device("cuda:1")


def test_cpu_matmul_keeps_single_precision():
    left, right = torch.randn(2, 1, 400, 400, generator=torch.Generator().manual_seed(0))
    with set_matmul_precision(torch.device("cpu"), tf32=True):
        actual = left.bmm(right)
    expected = left.double().bmm(right.double())
    assert (actual - expected).norm() < 1e-6 * expected.norm()

"""A fake CUDA device, which computes on the CPU and raises the errors that CUDA would."""

from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda")
DOWNLOADS = {"cpu", "item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero"}
"""Tensor methods that copy values from the device to the host."""
MIXED_DEVICE_METHODS = {"__getitem__", "__setitem__", "copy_", "new_tensor"}


class FakeCudaTensor(torch.Tensor):
    """A CPU tensor that reports a CUDA device."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cpu, is_cuda = CUDA, False, True


class FakeDevice(TorchFunctionMode):
    """A context manager in which PyTorch accepts `device="cuda"`."""

    def __init__(self):
        super().__init__()
        self.are_transfers_forbidden = False
        self.operations = set()
        """The names of the functions that ran on the device."""

    @contextmanager
    def forbid_transfers(self):
        """Raise `RuntimeError` for any copy between the host and the device in this context."""
        self.are_transfers_forbidden = True
        try:
            yield
        finally:
            self.are_transfers_forbidden = False

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = function.__name__, dict(options or {})
        if name == "to" and len(arguments) > 1:
            options["device"], arguments = arguments[1], arguments[:1]
        operands = tree_leaves((arguments, options))
        has_device_input = any(isinstance(operand, FakeCudaTensor) for operand in operands)
        has_host_input = any(map(_is_host_array, operands))
        target = str(options.get("device") or "")
        uses_device = has_device_input or target.startswith("cuda")

        if has_device_input and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if has_device_input and has_host_input and name not in MIXED_DEVICE_METHODS:
            raise RuntimeError(f"{name} received arrays on two devices")
        if has_device_input and name == "__setitem__" and any(map(_is_host_array, arguments[::2])):
            raise RuntimeError("an assignment received arrays on two devices")
        is_download = has_device_input and (name in DOWNLOADS or target == "cpu")
        is_upload = (uses_device and has_host_input) or name == "new_tensor"
        if self.are_transfers_forbidden and (is_download or is_upload):
            raise RuntimeError(f"{name} synchronises with the device")

        if target:
            options["device"] = "cpu"
        result = function(*arguments, **options)
        if is_download:
            return result.as_subclass(torch.Tensor) if torch.is_tensor(result) else result
        if not uses_device:
            return result
        self.operations.add(name)
        if name == "as_tensor":  # An upload does not share memory with its source.
            result = result.clone()
        return tree_map(_to_fake_tensor, result)


def _is_host_array(value):
    is_array = isinstance(value, np.ndarray | torch.Tensor)
    return is_array and not isinstance(value, FakeCudaTensor) and value.ndim > 0


def _to_fake_tensor(value):
    is_host_tensor = torch.is_tensor(value) and not isinstance(value, FakeCudaTensor)
    return value.as_subclass(FakeCudaTensor) if is_host_tensor else value


class FakeCudaGraph(TorchDispatchMode):
    """A CUDA graph: capture changes no tensor, and a replay writes to the captured memory."""

    replay_count = 0

    def __init__(self):
        super().__init__()
        self.kernels, self.backups = [], []

    def __torch_dispatch__(self, kernel, types, arguments=(), options=None):
        for parameter, value in zip(kernel._schema.arguments, arguments, strict=False):
            if parameter.alias_info and parameter.alias_info.is_write:
                self.backups += [(tensor, tensor.clone()) for tensor in tree_leaves(value)]
        result = kernel(*arguments, **options or {})
        self.kernels.append((kernel, arguments, options or {}, result))
        return result

    def __exit__(self, *exception_info):
        super().__exit__(*exception_info)
        for tensor, backup in reversed(self.backups):
            tensor.copy_(backup)

    def replay(self):
        FakeCudaGraph.replay_count += 1
        with torch._C.DisableTorchFunction():
            for kernel, arguments, options, captured_result in self.kernels:
                buffers = tree_leaves(captured_result)
                outputs = tree_leaves(kernel(*arguments, **options))
                for buffer, output in zip(buffers, outputs, strict=True):
                    if torch.is_tensor(buffer) and buffer.data_ptr() != output.data_ptr():
                        buffer.copy_(output)


@contextmanager
def install_fake_device(monkeypatch):
    """Patch `torch.cuda` to report one GPU, and yield its `FakeDevice`."""
    replacements = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda _: "a fake device",
        "mem_get_info": lambda _: (2**32, 2**32),
        "memory_reserved": lambda _: 0,
        "memory_allocated": lambda _: 0,
        "device": lambda _: nullcontext(),
        "Stream": lambda: None,
        "CUDAGraph": FakeCudaGraph,
        "graph": lambda graph, stream: graph,
    }
    for name, replacement in replacements.items():
        monkeypatch.setattr(torch.cuda, name, replacement)
    monkeypatch.setattr(FakeCudaGraph, "replay_count", 0)
    device = FakeDevice()
    with device:
        yield device

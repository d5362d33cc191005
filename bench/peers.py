"""The other engines. Each makes a function that runs a model once in float16 and waits for it."""

import copy
import ctypes
import importlib.util
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from . import ncnn_graph
from .models import Workload

Call = Callable[[], Any]


class AbsentError(Exception):
    """The peer is not installed, or does not run this model."""


def in_half(workload: Workload, device: str) -> tuple[Any, Any]:
    x = workload.input.to(device)
    model = copy.deepcopy(workload.model).to(device).half()
    return model, x.half() if x.is_floating_point() else x


def _on_cuda(workload: Workload, channels_last: bool = False) -> tuple[Any, Any]:
    if not torch.cuda.is_available():
        raise AbsentError("there is no CUDA device")
    if channels_last and not workload.convolutional:
        raise AbsentError("the model is not convolutional")
    torch.backends.cudnn.benchmark = True
    model, x = in_half(workload, "cuda")
    if channels_last:
        return model.to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last)
    return model, x


class _Captured:
    """A CUDA graph. It reads and writes fixed tensors, so a call copies nothing."""

    def __init__(self, model: Any, x: Any) -> None:
        self._held = (model, x)  # The graph has only their addresses.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):  # Compiling and tuning cannot be captured.
                model(x)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._output = model(x)

    def __call__(self) -> Any:
        self._graph.replay()
        torch.cuda.synchronize()
        return self._output


def _cuda_eager(workload: Workload) -> Call:
    model, x = _on_cuda(workload)

    def call() -> Any:
        output = model(x)
        torch.cuda.synchronize()
        return output

    return call


def _cuda_graph(workload: Workload, channels_last: bool = False) -> Call:
    return _Captured(*_on_cuda(workload, channels_last))


def _inductor(workload: Workload) -> Call:
    model, x = _on_cuda(workload)
    torch.compiler.reset()
    importlib.import_module("torch._inductor.config").freezing = True  # type: ignore[attr-defined]
    return _Captured(torch.compile(model, dynamic=False), x)


def _turn_off_matrices(options: Any) -> None:
    """Python lacks `use_cooperative_matrix`, the bool before `use_winograd23_convolution`."""
    # A pybind11 object holds the address of its C++ object right after Python's own header.
    address = ctypes.c_void_p.from_address(id(options) + object.__basicsize__).value or 0
    view = (ctypes.c_uint8 * 128).from_address(address)
    before = list(view)
    options.use_winograd23_convolution = False
    (changed,) = (i for i, byte in enumerate(view) if byte != before[i])
    options.use_winograd23_convolution = True
    view[changed - 1] = 0


def _ncnn(workload: Workload) -> Call:
    if importlib.util.find_spec("ncnn") is None:
        raise AbsentError("ncnn is not installed")
    if not workload.convolutional or len(workload.input) != 1:
        raise AbsentError("only convolutional models at batch 1 are converted")
    import ncnn

    if ncnn.get_gpu_count() == 0:
        raise AbsentError("ncnn finds no Vulkan device")
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = True
    if os.environ.get("PUMICE_CAPS") == "no-matrix":
        _turn_off_matrices(net.opt)
    with tempfile.TemporaryDirectory() as folder:
        param, weights = Path(folder, "model.param"), Path(folder, "model.bin")
        ncnn_graph.write(workload.model, workload.input, param, weights)
        if net.load_param(str(param)) != 0 or net.load_model(str(weights)) != 0:
            raise RuntimeError("ncnn cannot load the converted model")
    if not net.opt.use_vulkan_compute:
        raise RuntimeError("ncnn fell back to the CPU")
    image = workload.input[0].numpy()

    def call() -> Any:
        with net.create_extractor() as extractor:
            extractor.input("input", ncnn.Mat(image))
            status, output = extractor.extract("output")
        if status != 0:
            raise RuntimeError(f"ncnn failed with the status {status}")
        return np.array(output)[None]

    return call


PEERS: dict[str, Callable[[Workload], Call]] = {
    "ncnn": _ncnn,
    "cuda-eager": _cuda_eager,
    "cuda-graph": _cuda_graph,
    "cuda-graph-nhwc": partial(_cuda_graph, channels_last=True),
    "inductor": _inductor,
}

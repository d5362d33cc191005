"""The other engines. Each makes a function that runs a model once and waits for it."""

import ctypes
import importlib.util
import os
import tempfile
from collections.abc import Callable, Sequence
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


def _on_cuda(workload: Workload, channels_last: bool = False) -> tuple[Any, tuple[Any, ...]]:
    if not torch.cuda.is_available():
        raise AbsentError("there is no CUDA device")
    if channels_last and not workload.convolutional:
        raise AbsentError("the model is not convolutional")
    torch.backends.cudnn.benchmark = True
    model, inputs = workload.converted(workload.dtype, "cuda")
    if not channels_last:
        return model, inputs
    last = {"memory_format": torch.channels_last}
    return model.to(**last), tuple(x.to(**last) for x in inputs)


class Captured:
    """A CUDA graph. It reads and writes fixed tensors, so a call copies nothing."""

    def __init__(self, model: Any, inputs: Sequence[Any], repeats: int = 1) -> None:
        self._held = (model, inputs)  # The graph has only their addresses.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):  # Compiling and tuning cannot be captured.
                model(*inputs)
        torch.cuda.synchronize()
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            for _ in range(repeats):
                self._output = model(*inputs)

    def __call__(self) -> Any:
        self._graph.replay()
        torch.cuda.synchronize()
        return self._output


def _cuda_eager(workload: Workload) -> Call:
    model, inputs = _on_cuda(workload)

    def call() -> Any:
        output = model(*inputs)
        torch.cuda.synchronize()
        return output

    return call


def _cuda_graph(workload: Workload, channels_last: bool = False) -> Call:
    return Captured(*_on_cuda(workload, channels_last))


def _inductor(workload: Workload) -> Call:
    if workload.dtype != torch.float16:
        raise AbsentError("it is timed in float16 alone")
    model, inputs = _on_cuda(workload)
    torch.compiler.reset()
    settings: Any = importlib.import_module("torch._inductor.config")
    settings.freezing, settings.compile_threads = True, 4
    return Captured(torch.compile(model, dynamic=False), inputs)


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
    if not (workload.convolutional and workload.narrowed) or len(workload.inputs[0]) != 1:
        raise AbsentError("only convolutional classifiers at batch 1 are converted")
    import ncnn

    if ncnn.get_gpu_count() == 0:
        raise AbsentError("ncnn finds no Vulkan device")
    model, (x,) = workload.converted(torch.float32, "cpu")
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.opt.use_fp16_packed = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = True
    if os.environ.get("PUMICE_CAPS") == "no-matrix":
        _turn_off_matrices(net.opt)
    with tempfile.TemporaryDirectory() as folder:
        param, weights = Path(folder, "model.param"), Path(folder, "model.bin")
        ncnn_graph.write(model, x, param, weights)
        if net.load_param(str(param)) != 0 or net.load_model(str(weights)) != 0:
            raise RuntimeError("ncnn cannot load the converted model")
    if not net.opt.use_vulkan_compute:
        raise RuntimeError("ncnn fell back to the CPU")
    image = x[0].numpy()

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

"""Writes a convolutional network in ncnn's format, as ncnn's own optimizer would leave it.

Batch norms are folded, activations that ncnn can fuse are fused, convolutions of pooled vectors
become inner products, and flattening and dropout go.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

# Keys of a layer's parameters. A list's key is -23300 less its number.
_ACTIVATION = 9
_ACTIVATION_BOUNDS = -23310
_FUSED_ACTIVATIONS = {"ReLU": 1, "Clip": 3, "Sigmoid": 4}
_FLOAT32_TAG = bytes(4)


@dataclass(eq=False)
class _Layer:
    kind: str
    inputs: list["_Layer"]
    parameters: dict[int, Any] = field(default_factory=dict)
    weight: Any = None
    bias: Any = None


class _Converter:
    """Each method takes the arguments of the ATen operator that it is named for."""

    def __init__(self) -> None:
        self.layers: list[_Layer] = []
        self._vectors: set[_Layer] = set()
        self._shared: set[_Layer] = set()

    def convert(self, exported: Any) -> None:
        signature = exported.graph_signature
        labels = signature.inputs_to_parameters | signature.inputs_to_buffers
        values: dict[Any, Any] = {}
        for node in exported.graph.nodes:
            if node.op == "placeholder":
                weight = node.name in labels
                result = exported.state_dict[labels[node.name]] if weight else self._add("Input")
            elif node.op == "call_function":
                method = getattr(self, node.target.overloadpacket.__name__.rstrip("_"), None)
                if method is None:
                    raise NotImplementedError(f"there is no ncnn layer for {node.target}")
                result = method(*torch.fx.map_arg(node.args, values.__getitem__), **node.kwargs)
            values[node] = result
            if len(node.users) > 1 and isinstance(result, _Layer):
                self._shared.add(result)

    def _add(self, kind: str, *inputs: _Layer, parameters: dict[int, Any] | None = None) -> _Layer:
        layer = _Layer(kind, list(inputs), parameters or {})
        self.layers.append(layer)
        if inputs and self._vectors.issuperset(inputs):
            self._vectors.add(layer)
        return layer

    def _absorbs(self, x: _Layer) -> bool:
        return x.weight is not None and x not in self._shared and _ACTIVATION not in x.parameters

    def _activation(self, kind: str, x: _Layer, *bounds: float) -> _Layer:
        if kind not in _FUSED_ACTIVATIONS or not self._absorbs(x):
            return self._add(kind, x, parameters=dict(enumerate(bounds)))
        x.parameters[_ACTIVATION] = _FUSED_ACTIVATIONS[kind]
        if bounds:
            x.parameters[_ACTIVATION_BOUNDS] = ",".join(map(str, [len(bounds), *bounds]))
        return x

    def conv2d(
        self,
        x: _Layer,
        weight: Any,
        bias: Any = None,
        stride: Any = (1, 1),
        padding: Any = (0, 0),
        dilation: Any = (1, 1),
        groups: int = 1,
    ) -> _Layer:
        if x in self._vectors:
            return self.linear(x, weight, bias)
        parameters = {0: len(weight), 5: 1, 6: weight.numel()}
        for key, (height, width) in enumerate((weight.shape[2:], dilation, stride, padding), 1):
            parameters |= {key: width, key + 10: height}
        if groups > 1:
            parameters[7] = groups
        kind = "ConvolutionDepthWise" if groups > 1 else "Convolution"
        return self._weighted(self._add(kind, x, parameters=parameters), weight, bias)

    def linear(self, x: _Layer, weight: Any, bias: Any = None) -> _Layer:
        parameters = {0: len(weight), 1: 1, 2: weight.numel()}
        return self._weighted(self._add("InnerProduct", x, parameters=parameters), weight, bias)

    @staticmethod
    def _weighted(layer: _Layer, weight: Any, bias: Any) -> _Layer:
        layer.weight = weight.flatten(1)
        layer.bias = torch.zeros(len(weight)) if bias is None else bias
        return layer

    def batch_norm(self, x: _Layer, *arguments: Any) -> _Layer:
        weight, bias, mean, variance, _training, _momentum, eps, *_ = arguments
        if not self._absorbs(x):
            raise NotImplementedError("a batch norm does not follow a convolution")
        scale = weight / (variance + eps).sqrt()
        return self._weighted(x, x.weight * scale[:, None], (x.bias - mean) * scale + bias)

    def relu(self, x: _Layer) -> _Layer:
        return self._activation("ReLU", x)

    def hardtanh(self, x: _Layer, low: float, high: float) -> _Layer:
        return self._activation("Clip", x, float(low), float(high))

    def sigmoid(self, x: _Layer) -> _Layer:
        return self._activation("Sigmoid", x)

    def silu(self, x: _Layer) -> _Layer:
        return self._activation("Swish", x)

    def add(self, a: _Layer, b: _Layer) -> _Layer:
        return self._add("BinaryOp", a, b, parameters={0: 0})

    def mul(self, a: _Layer, b: _Layer) -> _Layer:
        operands = (b, a) if a in self._vectors else (a, b)
        return self._add("BinaryOp", *operands, parameters={0: 2})

    def max_pool2d(self, x: _Layer, kernel: Any, stride: Any, padding: Any = (0, 0)) -> _Layer:
        parameters = {0: 0, 5: 1}  # the maximum; sizes round down
        for key, (height, width) in enumerate((kernel, stride, padding), 1):
            parameters |= {key: width, key + 10: height}
        return self._add("Pooling", x, parameters=parameters)

    def adaptive_avg_pool2d(self, x: _Layer, size: Any) -> _Layer:
        if list(size) != [1, 1]:
            raise NotImplementedError(f"pooling to the size {size}")
        layer = self._add("Pooling", x, parameters={0: 1, 4: 1})  # the mean; global
        self._vectors.add(layer)
        return layer

    def flatten(self, x: _Layer, _start: int) -> _Layer:
        return x if x in self._vectors else self._add("Flatten", x)

    def dropout(self, x: _Layer, _probability: float, _training: bool) -> _Layer:
        return x


def _param_file(layers: list[_Layer]) -> str:
    """In ncnn a blob has one reader, so a result with several goes through a Split."""
    readers = Counter(source for layer in layers for source in layer.inputs)
    unread: dict[_Layer, list[str]] = {}
    lines: list[list[Any]] = []
    for number, layer in enumerate(layers):
        name = "input" if number == 0 else "output" if layer is layers[-1] else f"x{number}"
        inputs = [unread[source].pop() for source in layer.inputs]
        settings = [f"{key}={value}" for key, value in layer.parameters.items()]
        lines.append([layer.kind, name, len(inputs), 1, *inputs, name, *settings])
        unread[layer] = [name]
        if readers[layer] > 1:
            unread[layer] = [f"{name}_{i}" for i in range(readers[layer])]
            lines.append(["Split", f"{name}_split", 1, readers[layer], name, *unread[layer]])
    header = [[7767517], [len(lines), sum(line[3] for line in lines)]]
    return "".join(" ".join(map(str, line)) + "\n" for line in header + lines)


def write(model: Any, example: Any, param: Path, weights: Path) -> None:
    """The network's blobs are called "input" and "output"."""
    converter = _Converter()
    with torch.no_grad():
        converter.convert(torch.export.export(model, (example,)))
    param.write_text(_param_file(converter.layers))
    with weights.open("wb") as file:
        for layer in converter.layers:
            if layer.weight is not None:
                file.write(_FLOAT32_TAG + layer.weight.numpy(force=True).tobytes())
                file.write(layer.bias.numpy(force=True).tobytes())

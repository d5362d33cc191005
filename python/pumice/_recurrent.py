"""LSTM, GRU and RNN while they are exported.

Export keeps each as one operator, but finds the sizes of its results by running through all steps.
That takes a long time, and fixes a dynamic length. One step tells as much.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any


def _by_one_step(original: Callable[..., Any], sequence: Any, *rest: Any) -> Any:
    import torch
    from torch.fx.experimental.proxy_tensor import get_proxy_mode

    if not isinstance(sequence, torch._subclasses.FakeTensor) or get_proxy_mode() is not None:
        return original(sequence, *rest)
    *others, batch_first = rest
    by_time = sequence.transpose(0, 1) if batch_first else sequence
    first, *states = original(by_time.select(0, 0).unsqueeze(0), *others, False)
    output = first.expand(by_time.shape[0], -1, -1).clone(memory_format=torch.contiguous_format)
    return output.transpose(0, 1) if batch_first else output, *states


@contextlib.contextmanager
def of_any_length() -> Iterator[None]:
    from unittest import mock

    import torch

    aten = torch.ops.aten
    with contextlib.ExitStack() as patches:
        for op in (aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input):
            kernels = {key: partial(_by_one_step, one) for key, one in op.py_kernels.items()}
            patches.callback(op._dispatch_cache.clear)
            patches.enter_context(mock.patch.dict(op.py_kernels, kernels))
            op._dispatch_cache.clear()
        yield

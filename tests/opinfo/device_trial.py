"""One OpInfo entry on the device "vulkan"."""

import copy
import random

import torch
from torch.utils import _pytree as pytree

import pumice.torch
from pumice.torch import _fallback

from . import judge
from .cases import Case, is_tensor

# From the best to the worst.
STATES = ["strict", "fallback", "refused", "wrong"]


def on_device(value):
    """With the same strides and storage, since some operators speak of those."""
    if isinstance(value, (str, torch.device)) and str(value) == "cpu":
        return "vulkan"
    if not is_tensor(value):
        return value
    if value.layout != torch.strided:
        raise pumice.UnsupportedError("the tensor is sparse")
    plain = value.detach().resolve_conj().resolve_neg()
    storage = plain.untyped_storage().to(device=torch.device("vulkan"))
    moved = torch.empty(0, dtype=value.dtype, device="vulkan")
    moved.set_(storage, plain.storage_offset(), plain.shape, plain.stride())
    return moved.requires_grad_(value.requires_grad)


def on_host(value):
    return value.detach().cpu() if is_tensor(value) else value


def run(case, tensors, device):
    """The results and the inputs."""
    if device == "cpu":
        return case(tensors), tensors
    moved = [on_device(tensor) for tensor in tensors]
    if case.op.name == "tensor_split":  # It wants its positions on the CPU.
        moved[1:] = tensors[1:]
    kwargs = {k: on_device(v) if k == "device" else v for k, v in case.kwargs.items()}
    if not tensors and case.op.name != "broadcast_shapes":
        kwargs.setdefault("device", "vulkan")
    return Case(case.op, case.number, case.args, kwargs)(moved), moved


def forward(case, device):
    return [[on_host(value) for value in values] for values in run(case, case.tensors(), device)]


def is_random(case):
    before = torch.get_rng_state()
    case(case.tensors())
    return not torch.equal(before, torch.get_rng_state())


def wrong_forward(case):
    expected, inputs = forward(case, "cpu")
    actual, moved = forward(case, "vulkan")
    if complaint := judge.wrong_types(actual, expected):
        return complaint
    if is_random(case):
        draws = [[forward(case, d)[0] for _ in range(judge.DRAWS)] for d in ("vulkan", "cpu")]
        return judge.wrong_distribution(case, torch.float32, *draws)
    return judge.wrong_values(case, torch.float32, actual, expected) or judge.wrong_inputs(
        case, torch.float32, moved, inputs
    )


def gradients(case, process, device, dtype=None):
    leaves = filter(is_tensor, pytree.tree_leaves((case.args, case.kwargs)))
    tensors = [
        (tensor.to(dtype) if dtype and tensor.is_floating_point() else tensor).requires_grad_(
            leaf.requires_grad
        )
        for tensor, leaf in zip(case.tensors(), leaves, strict=True)
    ]
    results, inputs = run(
        Case(followed_by(case.op, process), case.number, case.args, case.kwargs), tensors, device
    )
    results = [result for result in results if is_tensor(result) and result.requires_grad]
    inputs = [tensor for tensor in inputs if tensor.requires_grad]
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(r.shape, generator=generator).to(r.device, r.dtype) for r in results]
    if not results or not inputs:
        return []
    return [
        on_host(g) for g in torch.autograd.grad(results, inputs, weights, materialize_grads=True)
    ]


def followed_by(op, process):
    def call(*args, **kwargs):
        return process(op(*args, **kwargs))

    call.name = op.name
    return call


def wrong_backward(case, process):
    """A gradient may be off by 1e-4 of its largest element, beyond PyTorch's own error."""
    expected = gradients(case, process, "cpu")
    actual = gradients(case, process, "vulkan")
    if complaint := judge.wrong_types(actual, expected):
        return complaint
    if is_random(case):
        return None
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        slack = 1e-5 + 1e-4 * (want.nan_to_num(0, 0, 0).abs().max().item() if want.numel() else 0)
        if torch.allclose(got, want, 0, slack, equal_nan=True):
            continue
        exact = gradients(case, process, "cpu", torch.float64)[index]
        own_error = (want - exact).abs().nan_to_num(0, 0, 0).max().item()
        if not torch.allclose(got.to(exact.dtype), exact, 0, slack + own_error, equal_nan=True):
            return f"gradient {index} is off by {(got - want).abs().max():.3g}"
    return None


def verdict(checks, report):
    worst = ("strict", "")
    for case, check in checks:
        report({"doing": str(case)})
        _fallback._warned.clear()
        try:
            complaint = check()
            helped = ", ".join(map(str, _fallback._warned))
            found = ("wrong", complaint) if complaint else ("fallback", helped) if helped else worst
        except Exception as error:
            found = ("refused", f"{type(error).__name__}: {error}"[:200])
        if STATES.index(found[0]) > STATES.index(worst[0]):
            worst = (found[0], f"{found[1]} {case}"[:400])
    return worst


def samples(op, limit, requires_grad):
    torch.manual_seed(0)
    every = list(enumerate(op.sample_inputs("cpu", torch.float32, requires_grad=requires_grad)))
    random.Random(0).shuffle(every)
    for number, sample in every[:limit]:
        yield Case(op, number, (sample.input, *sample.args), copy.copy(sample.kwargs)), sample


def run_entry(op, limit, report):
    checks = ((c, lambda c=c: wrong_forward(c)) for c, _ in samples(op, limit, False))
    status, why = verdict(checks, report)
    result = {"status": status, "why": why}
    if (
        status == "strict"
        and op.supports_autograd
        and torch.float32 in op.supported_backward_dtypes("cpu")
    ):
        checks = (
            (c, lambda c=c, s=s: wrong_backward(c, s.output_process_fn_grad))
            for c, s in samples(op, limit, True)
        )
        result["gradient"], result["why"] = verdict(checks, report)
    return result

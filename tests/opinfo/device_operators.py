"""The checks of one OpInfo entry on the device "vulkan"."""

import copy
import functools

import torch
from torch.utils import _pytree as pytree

from . import judge
from .cases import Case, is_tensor, widened
from .device_trial import (
    LAYOUTS,
    chosen,
    on_device,
    on_host,
    reference,
    too_far,
    wrong_aliases,
    wrong_error,
    wrong_strides,
)


def _variant(op, function):
    """Another way to call an entry, which the judge takes for that entry."""
    function.name, function.decorators = op.name, op.decorators
    return function


def _copies(case):
    tensors = [x for x in pytree.tree_leaves((case.args, case.kwargs)) if is_tensor(x)]
    detached = {id(x): x.detach() for x in tensors}
    if any(x.layout != torch.strided for x in tensors):
        return case.tensors()
    return copy.deepcopy([detached[id(x)] for x in tensors])


def _run(case, tensors, device):
    """The results and the inputs."""
    if device == "cpu":
        with reference():
            return case(tensors), tensors
    moved = on_device(tensors)
    if case.op.name == "tensor_split":  # It wants its positions on the CPU.
        moved[1:] = tensors[1:]
    kwargs = {k: on_device([v])[0] if k == "device" else v for k, v in case.kwargs.items()}
    if not tensors and case.op.name != "broadcast_shapes":
        kwargs.setdefault("device", "vulkan")
    return Case(case.op, case.number, case.args, kwargs)(moved), moved


def _is_random(case):
    before = torch.get_rng_state()
    case(_copies(case))
    return not torch.equal(before, torch.get_rng_state())


def _wrong_forward(case, dtype, ours=None):
    """`ours` is the case as the device runs it."""
    expected = _run(case, _copies(case), "cpu")
    actual = _run(ours or case, _copies(case), "vulkan")
    results, inputs = map(on_host, actual)
    if complaint := judge.wrong_types(results, expected[0]):
        return complaint
    if _is_random(case):
        draws = [
            [on_host(_run(one, _copies(case), device)[0]) for _ in range(judge.DRAWS)]
            for one, device in ((ours or case, "vulkan"), (case, "cpu"))
        ]
        complaint = judge.wrong_distribution(case, dtype, *draws)
    else:
        complaint = judge.wrong_values(case, dtype, results, on_host(expected[0]))
        others = [None if any(x is y for y in expected[0]) else x for x in expected[1]]
        complaint = complaint or judge.wrong_inputs(case, dtype, inputs, others)
    return complaint or wrong_strides(actual[0], expected[0]) or wrong_aliases(actual, expected)


def _into_empty_tensors(op, like):
    def call(*args, **kwargs):
        tensors = [x for x in pytree.tree_leaves((args, kwargs)) if is_tensor(x)]
        device = tensors[0].device if tensors else kwargs.get("device")
        is_exact = any(x.dtype.to_real() == torch.float64 for x in tensors)  # as the judge calls it
        dtypes = [(widened(x) if is_exact else x).dtype for x in like]
        out = [torch.empty(0, dtype=dtype, device=device) for dtype in dtypes]
        return op(*args, **kwargs, out=out[0] if len(out) == 1 else tuple(out))

    return _variant(op, call)


def _wrong_out(case, dtype):
    like = _run(case, _copies(case), "cpu")[0]
    if not all(map(is_tensor, like)):
        return None
    writing = Case(_into_empty_tensors(case.op, like), case.number, case.args, case.kwargs)

    def wrong_values_on(device):
        results = on_host(_run(writing, _copies(case), device)[0])
        return judge.wrong_values(case, dtype, results, on_host(like))

    complaint = _wrong_forward(writing, dtype)
    # Where the CPU's two forms disagree, as those of native_batch_norm do, the plain one is right.
    if complaint and not _is_random(case) and wrong_values_on("cpu"):
        return wrong_values_on("vulkan")
    return complaint


def _cases(op, dtype, limit, requires_grad=False):
    """Each sample in each layout."""
    for number, sample in chosen(op.sample_inputs("cpu", dtype, requires_grad), limit):
        for layout, arrange in LAYOUTS.items():
            args, kwargs = pytree.tree_map(
                arrange,
                ((sample.input, *sample.args), copy.copy(sample.kwargs)),
                is_leaf=lambda value: isinstance(value, torch.Size),
            )
            yield layout, Case(op, number, args, kwargs), sample


def operators(op, dtype, limit):
    for layout, case, sample in _cases(op, dtype, limit):
        yield f"{case} {layout}", functools.partial(_wrong_forward, case, dtype)
        if layout == "channels last" and op.supports_out:
            yield f"{case} {layout}, out=", functools.partial(_wrong_out, case, dtype)
        if layout == "with gaps" and op.inplace_variant and not sample.broadcasts_input:
            variant = _variant(op, functools.partial(op.inplace_variant))
            in_place = Case(variant, case.number, case.args, case.kwargs)
            yield f"{case} {layout}, in place", functools.partial(_wrong_forward, in_place, dtype)


def compiled(op, dtype, limit):
    for layout, case, _ in _cases(op, dtype, limit):
        if layout != "with gaps":
            torch.compiler.reset()
            function = torch.compile(lambda *a, **k: op.op(*a, **k), backend="pumice")
            ours = Case(_variant(op, function), case.number, case.args, case.kwargs)
            yield f"{case} {layout}", functools.partial(_wrong_forward, case, dtype, ours)


def _upstream(result, generator):
    def draw():
        return torch.randn(result.shape, generator=generator).bfloat16().float()

    return (torch.complex(draw(), draw()) if result.is_complex() else draw()).to(result)


def _gradients(case, process, device, dtype=None):
    is_exact = dtype == torch.float64
    leaves = filter(is_tensor, pytree.tree_leaves((case.args, case.kwargs)))
    tensors = [
        (widened(tensor) if is_exact else tensor).requires_grad_(leaf.requires_grad)
        for tensor, leaf in zip(case.tensors(), leaves, strict=True)
    ]
    processed = _variant(case.op, lambda *args, **kwargs: process(case.op(*args, **kwargs)))
    results, inputs = _run(Case(processed, case.number, case.args, case.kwargs), tensors, device)
    results = [result for result in results if is_tensor(result) and result.requires_grad]
    inputs = [tensor for tensor in inputs if tensor.requires_grad]
    if not results or not inputs:
        return []
    # These are exact in every dtype.
    generator = torch.Generator().manual_seed(0)
    weights = [_upstream(result, generator) for result in results]
    found = on_host(torch.autograd.grad(results, inputs, weights, materialize_grads=True))
    return judge.settled_gradients(case, found)


def _wrong_gradients(case, dtype, process):
    with reference():
        expected = _gradients(case, process, "cpu")
    actual = _gradients(case, process, "vulkan")
    if (complaint := judge.wrong_types(actual, expected)) or _is_random(case):
        return complaint
    return too_far(actual, expected, functools.partial(_gradients, case, process, "cpu"), dtype)


def gradients(op, dtype, limit):
    for layout, case, sample in _cases(op, dtype, limit, requires_grad=True):
        check = functools.partial(_wrong_gradients, case, dtype, sample.output_process_fn_grad)
        yield f"{case} {layout}", check


def errors(op, _dtype, _limit):
    for number, wrong in enumerate(op.error_inputs("cpu")):
        sample = wrong.sample_input
        case = Case(op, number, (sample.input, *sample.args), copy.copy(sample.kwargs))
        if not case.tensors() and "device" not in case.kwargs:
            continue
        sides = (
            lambda case=case: case(_copies(case)),
            lambda case=case: _run(case, _copies(case), "vulkan"),
        )
        yield str(case), functools.partial(wrong_error, *sides)

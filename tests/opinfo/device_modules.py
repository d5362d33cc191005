"""The checks of one ModuleInfo or OptimizerInfo entry on the device "vulkan"."""

import copy
import functools

import torch
from torch.utils import _pytree as pytree

from . import judge
from .cases import is_tensor
from .device_trial import (
    LAYOUTS,
    chosen,
    on_device,
    on_host,
    reference,
    too_far,
    wrong_error,
    wrong_strides,
)

_STEPS = 3


def _called(module, given, device, dtype):
    """The results of a copy of `module`; and its buffers afterwards, and all gradients."""
    module = copy.deepcopy(module).to(device, dtype)
    leaves, spec = pytree.tree_flatten(copy.deepcopy((given.args, given.kwargs)))
    if dtype == torch.float64:
        leaves = [
            x.detach().double().requires_grad_(x.requires_grad)
            if is_tensor(x) and x.is_floating_point()
            else x
            for x in leaves
        ]
    moved = on_device(leaves) if device == "vulkan" else leaves
    args, kwargs = pytree.tree_unflatten(moved, spec)
    args = [  # The lengths of packed sequences stay on the CPU.
        x._replace(batch_sizes=x.batch_sizes.cpu()) if hasattr(x, "batch_sizes") else x
        for x in args
    ]
    if device == "cpu" and isinstance(module, torch.nn.CTCLoss):
        args[1] = args[1].contiguous()  # The CPU misreads joined targets that have gaps.
    with torch.set_grad_enabled(module.training):
        results = [x for x in pytree.tree_leaves(module(*args, **kwargs)) if is_tensor(x)]
    ends = [x for x in results if x.requires_grad]
    sources = [x for x in (*moved, *module.parameters()) if is_tensor(x) and x.requires_grad]
    generator = torch.Generator().manual_seed(0)
    weights = [torch.randn(x.shape, generator=generator).bfloat16().to(x) for x in ends]
    found = torch.autograd.grad(ends, sources, weights, materialize_grads=True) if ends else ()
    return results, on_host([*results, *module.buffers(), *found])


def _wrong_module(kind, sample, dtype, training, arrange):
    made, given = sample.constructor_input, copy.copy(sample.forward_input)
    with reference():
        given.args, given.kwargs = pytree.tree_map(arrange, (given.args, given.kwargs))
        module = kind(*made.args, **made.kwargs).to(dtype).train(training)
        if isinstance(module, torch.nn.modules.lazy.LazyModuleMixin):
            module(*given.args, **given.kwargs)
        state = torch.get_rng_state()
        expected_results, expected = _called(module, given, "cpu", dtype)
    is_random = not torch.equal(state, torch.get_rng_state())
    results, actual = _called(module, given, "vulkan", dtype)
    complaint = judge.wrong_types(actual, expected) or wrong_strides(results, expected_results)
    if complaint or is_random:
        return complaint
    return too_far(actual, expected, lambda other: _called(module, given, "cpu", other)[1], dtype)


def _call_wrongly(kind, sample, device):
    made, given = sample.constructor_input, sample.forward_input
    module = kind(*made.args, **made.kwargs).to(device)
    leaves, spec = pytree.tree_flatten((given.args, given.kwargs))
    args, kwargs = pytree.tree_unflatten(on_device(leaves) if device == "vulkan" else leaves, spec)
    module(*args, **kwargs)


def modules(info, dtype, limit):
    """In training with gradients, and in inference without."""
    for training in (True, False):
        samples = info.module_inputs_func(
            info, device="cpu", dtype=dtype, requires_grad=training, training=training
        )
        for number, sample in chosen((s for s in samples if s.forward_input), limit):
            for layout, arrange in LAYOUTS.items():
                arguments = (info.module_cls, sample, dtype, training, arrange)
                title = f"#{number} {sample.desc} {layout}, training={training}"
                yield title, functools.partial(_wrong_module, *arguments)
    if info.module_error_inputs_func:
        inputs = info.module_error_inputs_func(
            info, device="cpu", dtype=dtype, requires_grad=False, training=False
        )
        for number, wrong in enumerate(inputs):
            call = functools.partial(_call_wrongly, info.module_cls, wrong.module_error_input)
            sides = (functools.partial(call, device) for device in ("cpu", "vulkan"))
            yield f"error #{number}", functools.partial(wrong_error, *sides)


def _stepped(info, settings, start, device, dtype):
    """The weights after a few steps down a parabola. One of them has small gradients."""
    weights = [torch.nn.Parameter(x.to(device, dtype, copy=True)) for x in start]
    optimizer = info.optim_cls(weights, **copy.deepcopy(settings))

    def closure():
        with torch.no_grad():
            for weight, steepness in zip(weights, (1, 2**-8), strict=True):
                gradient = weight * steepness
                weight.grad = gradient.to_sparse() if info.only_supports_sparse_grads else gradient
            return sum((weight * weight.grad.to_dense()).float().sum() / 2 for weight in weights)

    for _ in range(_STEPS):
        optimizer.step(closure)
    return on_host(weights)


def _wrong_optimizer(info, settings, dtype):
    start = [torch.randn(4, 5).to(dtype), torch.randn(3, 3).to(dtype)]
    with reference():
        expected = _stepped(info, settings, start, "cpu", dtype)
    actual = _stepped(info, settings, start, "vulkan", dtype)
    again = functools.partial(_stepped, info, settings, start, "cpu")
    return too_far(actual, expected, again, dtype)


def optimizers(info, dtype, limit):
    """Each setting with each implementation: the default, foreach and fused."""
    flags = [flag for flag in ("foreach", "fused") if flag in info.supported_impls]
    for number, sample in chosen(info.optim_inputs_func("cpu"), limit):
        for way in ("default", *flags):
            settings = sample.kwargs | {flag: True for flag in flags if flag == way}
            check = functools.partial(_wrong_optimizer, info, settings, dtype)
            yield f"#{number} {sample.desc}, {way}", check

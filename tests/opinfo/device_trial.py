"""What the suites of the device "vulkan" share. Each yields checks, which return a complaint."""

import contextlib
import random

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing._internal.common_utils import noncontiguous_like
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

import pumice.torch
from pumice.torch import _errors

from .cases import is_tensor
from .device import STATES

# How far a gradient or a module's result may be off, as a share of its largest element.
_SLACK = {torch.float16: 2e-3, torch.bfloat16: 1.6e-2}


class NoReferenceError(Exception):
    """The CPU itself cannot run a sample."""


@contextlib.contextmanager
def reference():
    try:
        yield
    except Exception as error:
        raise NoReferenceError from error


def on_device(values):
    """With the same strides, flags and shared storages, since some operators speak of those."""
    storages, tensors = {}, {}

    def moved(value):
        if isinstance(value, (str, torch.device)) and str(value) == "cpu":
            return "vulkan"
        if not is_tensor(value):
            return value
        if value.layout != torch.strided:
            raise pumice.UnsupportedError("the tensor is sparse")
        if id(value) not in tensors:
            storage = value.untyped_storage()
            if storage._cdata not in storages:
                storages[storage._cdata] = storage.to(device=torch.device("vulkan"))
            x = torch.empty(0, dtype=value.dtype, device="vulkan")
            x.set_(storages[storage._cdata], value.storage_offset(), value.shape, value.stride())
            torch._C._set_conj(x, value.is_conj())
            torch._C._set_neg(x, value.is_neg())
            tensors[id(value)] = x.requires_grad_(value.requires_grad)
        return tensors[id(value)]

    return [moved(value) for value in values]


def on_host(values):
    return [value.detach().cpu() if is_tensor(value) else value for value in values]


def _channels_last(x):
    order = [0, *range(2, x.dim()), 1] if x.dim() > 2 else list(reversed(range(x.dim())))
    return torch.empty_permuted(x.shape, order, dtype=x.dtype).copy_(x)


def _rearranging(arrange):
    def apply(x):
        if not is_tensor(x) or x.layout != torch.strided:
            return x
        return arrange(x.detach()).requires_grad_(x.requires_grad)

    return apply


# The second is what PyTorch's own tests of non-contiguous samples use.
LAYOUTS = {
    "as given": lambda x: x,
    "with gaps": _rearranging(noncontiguous_like),
    "channels last": _rearranging(_channels_last),
}


def chosen(samples, limit):
    """Numbered, and in a seeded random order, so that the first few are varied."""
    every = list(enumerate(samples))
    random.Random(0).shuffle(every)
    return every[:limit]


def strides_of(x):
    """Along the axes where they matter."""
    return [step for size, step in zip(x.shape, x.stride(), strict=True) if size > 1 and x.numel()]


def wrong_strides(actual, expected):
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if is_tensor(want) and want.layout == torch.strided and strides_of(got) != strides_of(want):
            return f"result {index} has the strides {got.stride()}, not {want.stride()}"
    return None


def _sharing(results, inputs):
    def name(x):
        return x.untyped_storage()._cdata if is_tensor(x) and x.layout == torch.strided else None

    names = [name(x) for x in (*inputs, *results)]
    return [
        (names.index(name(x)), name(x) in names[: len(inputs)] and x.storage_offset())
        for x in results
        if name(x) and x.numel()
    ]


def wrong_aliases(actual, expected):
    """Each is the results and the inputs. A view of an input must also start at the same place."""
    got, want = _sharing(*actual), _sharing(*expected)
    return None if got == want else f"the results lie in the storages {got}, not {want}"


def _is_narrow(x):
    return is_tensor(x) and x.dtype in _SLACK


class _RoundedOnce(TorchDispatchMode):
    """Each operator gives the 16-bit floats that are nearest to its exact result."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        given = args, kwargs or {}
        is_view = op.is_view or torch.Tag.inplace_view in op.tags
        if is_view or not any(map(_is_narrow, pytree.tree_leaves(given))):
            return op(*args, **given[1])
        wide = pytree.tree_map_only(
            torch.Tensor, lambda x: x.double() if x.is_floating_point() else x.clone(), given
        )
        results, exact = op(*args, **given[1]), op(*wide[0], **wide[1])
        written = (args[0], wide[0][0]) if results is None else (results, exact)
        for rounded, better in zip(*map(pytree.tree_leaves, written), strict=True):
            if _is_narrow(rounded) and is_tensor(better):
                rounded.copy_(better)
        return results


def too_far(actual, expected, again, dtype):
    """A tensor may be off by a share of its largest element, beyond PyTorch's own error.

    `again(dtype)` gives the CPU's results. Where steps cancel, the last bit of each decides, and
    the CPU's 16-bit kernels often miss that. So they are also tried with every step well rounded.
    """
    complaint = _further_than_pytorch(actual, expected, again, dtype)
    if complaint and dtype in _SLACK:
        try:
            with _RoundedOnce(), sdpa_kernel(SDPBackend.MATH):
                rounded = again(dtype)
        except Exception as error:
            return f"{complaint}, and well rounded steps raise {error.__cause__ or error!r}"
        return _further_than_pytorch(actual, rounded, again, dtype) and complaint
    return complaint


def _further_than_pytorch(actual, expected, again, dtype):
    for index, (got, want) in enumerate(zip(actual, expected, strict=True)):
        if not is_tensor(want) or not want.numel():
            continue
        wide = torch.complex128 if want.is_complex() else torch.float64
        got, want = got.to(wide), want.to(wide)
        slack = 1e-5 + _SLACK.get(dtype, 1e-4) * want.nan_to_num(0, 0, 0).abs().max().item()
        good = torch.isclose(got, want, 0, slack, equal_nan=True)
        if good.all():
            continue
        truth = again(torch.float64)[index].to(wide)
        own_error = (want - truth).nan_to_num(0, 0, 0).abs().max().item()
        if not (good | torch.isclose(got, truth, 0, slack + own_error, equal_nan=True)).all():
            return (
                f"result {index} is off by {(got - want)[~good].abs().max():.3g}, not {slack:.3g}"
            )
    return None


def wrong_error(on_cpu, on_vulkan):
    """The device must raise what the CPU raises, at the latest when the host waits."""
    try:
        on_cpu()
    except Exception as error:
        expected = error
    else:
        raise NoReferenceError
    try:
        on_vulkan()
    except pumice.UnsupportedError:
        raise
    except Exception as error:
        # PyTorch's code for other devices than the CPU has checks of its own.
        fits = isinstance(error, type(expected)) or not isinstance(error, pumice.Error)
        return None if fits else f"raises {error!r}, not {expected!r}"
    try:
        torch.vulkan.synchronize()
    except pumice.Error:
        return None
    return f"raises nothing, not {expected!r}"


def verdict(checks, report):
    """The worst that any check finds."""
    status, why, samples = "none", "", 0
    for title, check in checks:
        report({"doing": title})
        _errors.warned.clear()
        try:
            complaint = check()
            torch.vulkan.synchronize()
            helped = ", ".join(map(str, _errors.warned))
            found = (
                ("wrong", complaint) if complaint else ("fallback" if helped else "strict", helped)
            )
        except NoReferenceError:
            continue
        except Exception as error:
            found = ("refused", f"{type(error).__name__}: {error}"[:200])
            with contextlib.suppress(pumice.Error):
                torch.vulkan.synchronize()
        samples += 1
        if status == "none" or STATES.index(found[0]) > STATES.index(status):
            status, why = found[0], f"{found[1]} {title}"[:400]
    return {"status": status, "why": why, "samples": samples}

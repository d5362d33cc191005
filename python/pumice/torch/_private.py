"""All that the device needs of PyTorch beyond its public interface."""

import atexit
import contextlib
import functools
import operator
import sys
import warnings
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch
import torch._decomp
import torch._refs.nn.functional
import torch._refs.special
import torch._subclasses.functional_tensor

from .. import _core
from .._fused import is_transformed
from .._untraced import untraced

NAME = "vulkan"
KEY = "PrivateUse1"


def _need(path: str) -> Any:
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        raise _core.UnsupportedError(
            f"the device {NAME} needs torch.{path}, which torch {torch.__version__} lacks; "
            "it was tested with torch 2.11 to 2.16"
        ) from None


_accelerators = _need("_C._acc")
_has_kernel = _need("_C._dispatch_has_kernel_for_dispatch_key")
_key_set = _need("_C.DispatchKeySet")
_keys = _need("_C.DispatchKey")
_CPU = _key_set(_keys.CPU)
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_TRACED = {_need("_subclasses.FakeTensor"), _need("_subclasses.functional_tensor.FunctionalTensor")}
_is_functional = _need("_is_functional_tensor")
_modes = _need("_C._len_torch_dispatch_stack")
_foreach_devices = _need("utils._foreach_utils._get_foreach_kernels_supported_devices")
_forward_ad = _need("autograd.forward_ad")

DEVICE_TYPE = _need("_C._autograd.DeviceType.PrivateUse1")

operator_names = _need("_C._dispatch_get_all_op_names")
reinterpret = _need("_C._dynamo.guards._reinterpret_tensor")
set_conj = _need("_C._set_conj")
set_neg = _need("_C._set_neg")
tree_map = _need("utils._pytree.tree_map")
tree_leaves = _need("utils._pytree.tree_leaves")
decompositions = _need("_decomp.decomposition_table")
without_autocast = functools.partial(
    _need("_C._ExcludeDispatchKeyGuard"), _key_set(_keys.AutocastPrivateUse1)
)
without_subclasses = _need("_C.DisableTorchFunctionSubclass")
storage_base = _need("_C.StorageBase")
archive_writer = _need("_C.PyTorchFileWriter")
aliases = _need("_C._is_alias_of")
fake_mode = _need("_subclasses.FakeTensorMode")
without_modes = _need("utils._python_dispatch._disable_current_modes")
convolution_backend = _need("_C._select_conv_backend")
convolution_format = _need("_C._conv_determine_backend_memory_format")

# Kernels last as long as their library does.
_library = functools.cache(lambda namespace: torch.library.Library(namespace, "IMPL"))
_aten = _library("aten")
_everything = torch.library.Library("_", "IMPL")


def implement(op: Any, kernel: Callable[..., Any], key: str = KEY) -> None:
    _library(op.namespace).impl(op, untraced(kernel), key)


def replace_kernel(op: Any, kernel: Callable[..., Any]) -> None:
    """Where PyTorch has one of its own for this device."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        implement(op, kernel)


def wrap_kernel(op: Any, kernel: Callable[..., Any], key: str) -> None:
    """`kernel` gets the usual kernel and the keys to call that with, and then the arguments."""
    usual = torch.library.get_kernel(op, key).call_boxed
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        _aten.impl(op, untraced(functools.partial(kernel, usual)), key, with_keyset=True)


def implement_meta(op: Any, kernel: Callable[..., Any]) -> None:
    """For an operator that this release of PyTorch cannot trace."""
    if not op.has_kernel_for_dispatch_key("Meta"):
        _aten.impl(op, kernel, "Meta")


def implement_before_autograd(op: Any, kernel: Callable[..., Any]) -> None:
    wrap_kernel(op, kernel, "AutogradPrivateUse1")


def implement_forward_mode(op: Any, steps: Callable[..., Any]) -> None:
    """Has autograd take `steps` in place of the operator while it computes tangents."""

    def run(usual: Callable[..., Any], keys: Any, *args: Any) -> Any:
        return steps(*args) if _forward_ad._current_level >= 0 else usual(keys, *args)

    implement_before_autograd(op, run)


def implement_the_rest(kernel: Callable[..., Any], key: str = KEY) -> None:
    _everything.fallback(untraced(kernel), key)


def schema_of(op: Any) -> Any:
    return op._schema


def name_of(op: Any) -> str:
    return str(op._schema.name.removeprefix("aten::"))


def family_of(op: Any) -> str:
    """The name that an operator shares with its form in place."""
    name = name_of(op)
    if name.endswith("__"):
        return name.replace("__i", "__", 1)
    return name.removesuffix("_")


def is_composite(op: Any) -> bool:
    """Whether PyTorch takes it apart before autograd sees it."""
    return bool(_has_kernel(op.name(), "CompositeImplicitAutograd"))


def has_generic_kernel(op: Any) -> bool:
    """Whether PyTorch has one kernel for all devices, which calls other operators."""
    return bool(_has_kernel(op.name(), "CompositeExplicitAutograd")) or is_composite(op)


def composite_kernel(op: Any) -> Callable[..., Any]:
    return functools.partial(op._op_dk, _keys.CompositeImplicitAutograd)


def example_of(number: Any, from_data: int) -> Any:
    """What a symbolic number is in the traced call, with `from_data` for what data decides."""
    node = number.node
    if node.hint is not None:
        return node.hint
    known = node.shape_env.backed_var_to_val
    values = {symbol: known.get(symbol, from_data) for symbol in node.expr.free_symbols}
    return node.pytype(node.expr.subs(values))


def traced_form(op: Any) -> Any:
    """The steps in Python that a tracer takes in place of the operator, if it has any."""
    return op.py_kernels.get(_keys.Autograd)


def trace_as(op: Any, steps: Callable[..., Any]) -> None:
    op.py_impl(_keys.AutogradPrivateUse1)(steps)


def is_watched(arguments: Iterable[Any]) -> bool:
    """Whether autograd, a tracer or a transform such as vmap must see the steps of an operator."""
    if _modes() or is_transformed():
        return True
    records = torch.is_grad_enabled()
    for x in arguments:
        if isinstance(x, torch.Tensor) and (
            type(x) not in _PLAIN or (records and x.requires_grad) or _is_functional(x)
        ):
            return True
    return False


def only_autograd_watches(arguments: Iterable[Any]) -> bool:
    return not _modes() and allows_fused(arguments)


def allows_fused(arguments: Any) -> bool:
    """Whether only autograd and torch.compile watch, which know Pumice's own operators."""
    if is_transformed():
        return False
    kinds = {type(x) for x in arguments if isinstance(x, torch.Tensor)}
    return kinds <= _TRACED if _modes() else kinds.issubset(_PLAIN)


def cpu_kernel(op: Any) -> Callable[..., Any]:
    """For the operators that touch only sizes and strides, or only call others."""
    return functools.partial(op._handle.redispatch_boxed, _CPU)


def bare_tensor(dtype: Any) -> Any:
    """A tensor on the device that has no memory."""
    return _accelerators.create_empty_tensor((0,), dtype)


def prefer_loops() -> None:
    """For those whose `foreach` form rounds otherwise in 16 bits than the CPU's steps do."""
    others = [name for name in _foreach_devices() if name != NAME]
    vars(sys.modules["torch.optim.swa_utils"])[_foreach_devices.__name__] = lambda: others
    radam = vars(sys.modules["torch.optim.radam"])
    usual = radam["_default_to_fused_or_foreach"]

    def unless_narrow(parameters: Any, *args: Any, **kwargs: Any) -> Any:
        is_narrow = any(x.itemsize == 2 and x.device.type == NAME for x in parameters)
        return (False, False) if is_narrow else usual(parameters, *args, **kwargs)

    radam[usual.__name__] = unless_narrow


def run_backward_on_callers_thread() -> None:
    """Autograd has a thread for the first device alone."""
    engine = _need("_C._ImperativeEngine")
    usual = engine.run_backward

    @untraced
    def run_backward(*args: Any, **kwargs: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return usual(*args, **kwargs)

    _core.set_method(engine, "run_backward", run_backward)


def replace_default_compiler(takes: Callable[[Any, Any], bool], ours: Callable[..., Any]) -> None:
    """For the graphs and example inputs that `takes` is true of."""
    wrapper = _need("_TorchCompileInductorWrapper")
    usual = wrapper.__call__

    @functools.wraps(usual)
    def compile_graph(self: Any, graph: Any, inputs: Any, **options: Any) -> Any:
        return (
            ours(graph, inputs) if takes(graph, inputs) else usual(self, graph, inputs, **options)
        )

    wrapper.__call__ = compile_graph


def choose_device_by(current: Callable[[], int], choose: Callable[[int], None]) -> None:
    """For `torch.accelerator`, whose C++ knows the first device alone."""

    def exchange(index: int) -> int:
        before = current()
        choose(index)
        return before

    vars(torch._C).update(
        _accelerator_getDeviceIndex=current,
        _accelerator_exchangeDevice=exchange,
        _accelerator_maybeExchangeDevice=exchange,
    )


def register_device(module: ModuleType) -> None:
    if _need("_C._get_privateuse1_backend_name")() != "privateuseone":
        raise _core.Error("PyTorch has room for one more device, and another package has taken it")
    hooks = dict.fromkeys(
        ("has_primary_context", "is_built", "is_available"), property(_core.constant_getter(True))
    )
    kind = property(_core.constant_getter(DEVICE_TYPE))
    torch.utils.rename_privateuse1_backend(NAME)
    _need("_register_device_module")(NAME, module)
    _accelerators.register_python_privateuseone_hook(
        type("Hooks", (_accelerators.PrivateUse1Hooks,), hooks)()
    )
    _accelerators.register_python_privateuseone_device_guard(
        type("Guard", (_accelerators.DeviceGuard,), {"type_": kind})()
    )
    _core.connect(torch, _need("Tensor.__dlpack_c_exchange_api__"), NAME)
    atexit.register(_finish)


def _finish() -> None:
    """A driver may be unloaded before queued work has ended."""
    with contextlib.suppress(_core.Error):
        _core.synchronize()

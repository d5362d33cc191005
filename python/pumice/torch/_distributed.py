"""`torch.distributed` with gloo, which works on copies in the host's memory."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import distributed

from . import _pinned, _private
from ._fallback import Twins
from ._private import NAME, tree_map

_RECEIVING = ("recv_", "recv_any_source_")
# These write to no tensor. All others write to their first argument.
_READING = ("send", "barrier")


@functools.cache
def _receipt_type() -> type:
    class Receipt(distributed.Work):
        """A message that is on its way. C++ does not keep this half of the object alive."""

        pending: set[Any] = set()  # noqa: RUF012

        def __init__(self, work: Any, finish: Callable[[], Any]) -> None:
            super().__init__()
            self._work, self._finish = work, finish
            self.pending.add(self)

        def wait(self, timeout: Any = None) -> bool:
            if self in self.pending:
                self._work.wait(*([timeout] if timeout else []))
                self._finish()
                self.pending.remove(self)
            return True

        def is_completed(self) -> bool:
            return self not in self.pending

        def _source_rank(self) -> int:
            return int(self._work._source_rank())

    return Receipt


def _serve_the_host(group: Any) -> None:
    """A group that was made for the accelerator alone has no back end for the CPU."""
    cpu = torch.device("cpu")
    if cpu not in group._device_types:
        group._register_backend(cpu, group.BackendType.GLOO, group._get_backend(torch.device(NAME)))


def _through_host(op: Any, name: str) -> Callable[..., Any]:
    position = [argument.name for argument in _private.schema_of(op).arguments].index(
        "process_group"
    )

    def run(*args: Any) -> Any:
        _serve_the_host(distributed.ProcessGroup.unbox(args[position]))
        twins = Twins()
        result = op(*tree_map(twins.down, args))
        if name in _READING:
            return result
        work = distributed.Work.unbox(result[1] if isinstance(result, tuple) else result)

        def finish() -> None:
            with torch.no_grad():
                tree_map(twins.write_back, args[0])

        if name in _RECEIVING:
            return _receipt_type()(work, finish).boxed()
        work.wait()
        finish()
        future: Any = torch.futures.Future()
        future.set_result(_private.tree_leaves(args[0]))
        done = torch._C._distributed_c10d._create_work_from_future(future).boxed()
        return (args[0], done) if isinstance(result, tuple) else done

    return run


def _adapt_data_parallel(kind: Any) -> None:
    usual = kind.__init__

    @functools.wraps(usual)
    def construct(self: Any, *args: Any, **kwargs: Any) -> None:
        usual(self, *args, **kwargs)
        # It then pins its list of the parameters in use.
        if self.device_type == NAME and (self.find_unused_parameters or self.static_graph):
            _pinned.serve_cpp()

    kind.__init__ = construct


def register() -> None:
    if not (distributed.is_available() and distributed.is_gloo_available()):
        return
    distributed.Backend.default_device_backend_map[NAME] = distributed.Backend.GLOO
    distributed.Backend.backend_capability[distributed.Backend.GLOO].append(NAME)
    _adapt_data_parallel(torch.nn.parallel.DistributedDataParallel)
    for full in _private.operator_names():
        namespace, _, name = full.partition("::")
        op = (
            getattr(torch.ops.c10d, name).default
            if namespace == "c10d" and "." not in name
            else None
        )
        if op is not None and op.has_kernel_for_dispatch_key(_private.KEY):
            _private.replace_kernel(op, _through_host(op, name))

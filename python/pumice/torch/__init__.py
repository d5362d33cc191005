"""Importing this registers the device "vulkan" with PyTorch, for the life of the process."""

from . import (
    _autocast,
    _copies,
    _distributed,
    _foreach,
    _kernels,
    _libraries,
    _memory,
    _optimizers,
    _patches,
    _pinned,
    _private,
    _profiler,
    _tracing,
    _wholes,
    vulkan,
)

_private.register_device(vulkan)
_memory.register()
_pinned.register()
_copies.register()
_kernels.register()
_wholes.register()
_foreach.register()
_optimizers.register()
_autocast.register()
_patches.register()
_tracing.register()
_profiler.register()
_distributed.register()
_libraries.register()

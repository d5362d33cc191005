"""Importing this registers the device "vulkan" with PyTorch, for the life of the process."""

from . import _autocast, _copies, _kernels, _memory, _patches, _private, _tracing, vulkan

_private.register_device(vulkan)
_memory.register()
_copies.register()
_kernels.register()
_autocast.register()
_patches.register()
_tracing.register()

"""PyTorch models on any GPU, through Vulkan.

Importing this package loads neither PyTorch nor a GPU driver.
"""

from . import _libraries  # noqa: F401
from ._compare import Comparison, compare
from ._core import (
    DeviceInfo,
    Error,
    Stats,
    Tensor,
    UnsupportedError,
    __version__,
    devices,
    synchronize,
)
from ._export import compile, export
from ._host import asarray
from ._profile import Dispatch, Profile
from ._program import Program, load, load_methods

__all__ = [
    "Comparison",
    "DeviceInfo",
    "Dispatch",
    "Error",
    "Profile",
    "Program",
    "Stats",
    "Tensor",
    "UnsupportedError",
    "__version__",
    "asarray",
    "compare",
    "compile",
    "devices",
    "export",
    "load",
    "load_methods",
    "synchronize",
]

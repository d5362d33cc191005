"""Under autocast, torchvision's own operators compute in float32, as they do on CUDA."""

from types import ModuleType

import torch

from .. import _autocast, _private
from .._kernels import own_kernel

MAJOR_VERSIONS = ("0",)

_OPERATORS = ("nms", "roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "deform_conv2d")


def adapt(_: ModuleType) -> None:
    for name in _OPERATORS:
        # A build without its extension has none.
        if packet := getattr(torch.ops.torchvision, name, None):
            _autocast.widen(packet.default)
            if kernel := own_kernel(packet.default):
                _private.implement(packet.default, kernel)

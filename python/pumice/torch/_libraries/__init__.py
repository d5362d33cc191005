"""Adapters for the libraries that know only their own list of devices.

Each applies once its module has been imported, whether that was before `pumice.torch` or after.
"""

import importlib
import importlib.abc
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# For a library's module, the function here that gets it.
_ADAPTERS = {
    "accelerate": "accelerate.adapt",
    "lightning.fabric": "lightning.adapt_fabric",
    "lightning.pytorch": "lightning.adapt_trainer",
    "lightning_fabric": "lightning.adapt_fabric",
    "pytorch_lightning": "lightning.adapt_trainer",
    "safetensors": "safetensors.adapt",
    "sentence_transformers": "sentence_transformers.adapt",
    "torchvision": "torchvision.adapt",
    "transformers.modeling_utils": "transformers.adapt_loading",
    "transformers.pipelines": "transformers.adapt_pipelines",
    "transformers.trainer": "transformers.adapt_trainer",
    "transformers.training_args": "transformers.adapt_arguments",
    "ultralytics.engine.trainer": "ultralytics.adapt_trainer",
    "ultralytics.nn.autobackend": "ultralytics.adapt_back_ends",
    "ultralytics.utils.torch_utils": "ultralytics.adapt_devices",
}
_warned: set[str] = set()


def _adapt(module: ModuleType) -> None:
    library = module.__name__.partition(".")[0]
    file, function = _ADAPTERS[module.__name__].split(".")
    adapter = importlib.import_module(f"{__name__}.{file}")
    # A package may set its version after it has imported its parts.
    version = str(getattr(sys.modules[library], "__version__", "")) or _installed_version(library)
    fault = "" if version.partition(".")[0] in adapter.MAJOR_VERSIONS else "it is untried"
    try:
        getattr(adapter, function)(module)
    except Exception as error:
        fault = repr(error)
    if fault and library not in _warned:
        _warned.add(library)
        warnings.warn(
            f"Pumice does not know {library} {version} ({fault}), "
            "so that library may not find the device vulkan by itself",
            stacklevel=2,
        )


def _installed_version(library: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        return "of an unknown version"


class _Loader:
    """Stands in for a module's own loader until that has run."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._own
        self._own.exec_module(module)
        _adapt(sys.modules[module.__name__])


class _Finder(importlib.abc.MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _ADAPTERS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


def register() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in [name for name in _ADAPTERS if sys.modules.get(name)]:
        _adapt(sys.modules[name])

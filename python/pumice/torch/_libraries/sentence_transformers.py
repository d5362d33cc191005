"""The device that a model of sentence-transformers takes if it is given none."""

from types import ModuleType

from .patching import around, default_device

MAJOR_VERSIONS = ("5", "6")


def adapt(module: ModuleType) -> None:
    around(module.util, "get_device_name")(lambda _: str(default_device()))

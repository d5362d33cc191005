"""An accelerator "vulkan" for Lightning's Trainer and for Fabric, which "auto" and "gpu" choose."""

import importlib
from types import ModuleType
from typing import Any

import torch

from .. import vulkan
from .._devices import index_of
from .._private import NAME
from .patching import around, is_ours

MAJOR_VERSIONS = ("2",)


class _Accelerator:
    def setup_device(self, device: Any) -> None:
        vulkan.set_device(device)

    def teardown(self) -> None:
        vulkan.empty_cache()

    def get_device_stats(self, device: Any) -> dict[str, int]:
        return vulkan.memory_stats(device)

    @staticmethod
    def parse_devices(devices: Any) -> list[int]:
        if isinstance(devices, str):
            devices = (
                [int(one) for one in devices.split(",") if one.strip()]
                if "," in devices
                else int(devices)
            )
        if isinstance(devices, int):
            devices = range(vulkan.device_count() if devices == -1 else devices)
        return [index_of(index) for index in devices]

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[Any]:
        return [torch.device(NAME, index) for index in devices]

    @staticmethod
    def auto_device_count() -> int:
        """The GPUs of a machine are seldom alike."""
        return 1

    is_available = staticmethod(vulkan.is_available)

    @staticmethod
    def name() -> str:
        return NAME


def _adapt(module: ModuleType, connector: type, registry: Any, ddp_ids: str) -> None:
    kind = type(
        "VulkanAccelerator",
        (_Accelerator, module.accelerators.Accelerator),
        {"__module__": module.accelerators.__name__},
    )
    module.accelerators.VulkanAccelerator = kind  # Pickle looks for it there.
    registry.register(NAME, kind, description=kind.__name__)
    for choice in ("_choose_auto_accelerator", "_choose_gpu_accelerator_backend"):
        around(connector, choice)(lambda _: NAME)

    @around(connector, "_choose_strategy")
    def _(usual: Any, self: Any) -> Any:
        strategy, single = usual(self), module.strategies.SingleDeviceStrategy
        if isinstance(self.accelerator, kind) and type(strategy) is single:
            return single(device=self._parallel_devices[0])
        return strategy

    @around(connector, "_check_and_init_precision")
    def _(usual: Any, self: Any) -> Any:
        wanted = getattr(self, "_precision_flag", None) or getattr(self, "_precision_input", None)
        given = getattr(self, "_precision_plugin_flag", None) or getattr(
            self, "_precision_instance", None
        )
        if (
            isinstance(self.accelerator, kind)
            and given is None
            and wanted in ("16-mixed", "bf16-mixed")
        ):
            return module.plugins.MixedPrecision(wanted, NAME)
        return usual(self)

    # With ids, it would make a stream of CUDA's.
    around(module.strategies.DDPStrategy, ddp_ids)(
        lambda usual, self: None if is_ours(self.root_device) else usual(self)
    )


def adapt_trainer(module: ModuleType) -> None:
    connectors = importlib.import_module(
        f"{module.__name__}.trainer.connectors.accelerator_connector"
    )
    _adapt(
        module,
        connectors._AcceleratorConnector,
        module.accelerators.AcceleratorRegistry,
        "determine_ddp_device_ids",
    )

    @around(module.trainer.setup, "_log_device_info")
    def _(usual: Any, trainer: Any) -> None:
        if not isinstance(trainer.accelerator, _Accelerator):
            usual(trainer)
        else:
            module.utilities.rank_zero_info(f"GPU available: True ({NAME}), used: True")


def adapt_fabric(module: ModuleType) -> None:
    _adapt(
        module,
        module.connector._Connector,
        module.accelerators.ACCELERATOR_REGISTRY,
        "_determine_ddp_device_ids",
    )

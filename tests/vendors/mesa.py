"""Mesa's drivers for AMD, Intel and Adreno, over kernel shims that execute nothing."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from scripts import debian
from scripts.environment import BUILD, WORK

FOLDER = WORK / "vendors"
_ROOT = FOLDER / "mesa"
_LIBRARIES = _ROOT / "usr/lib/x86_64-linux-gnu"


@dataclass(frozen=True)
class Driver:
    name: str
    shim: Path
    chip_variable: str
    dumps: dict  # the variables with which it prints its machine code


AMD = Driver(
    "radeon", _LIBRARIES / "libamdgpu_noop_drm_shim.so", "AMDGPU_GPU_ID", {"RADV_DEBUG": "cs,asm"}
)
INTEL = Driver("intel", BUILD / "libi915_shim.so", "I915_SHIM", {"INTEL_DEBUG": "cs"})
ADRENO = Driver(
    "freedreno",
    _LIBRARIES / "libfreedreno_noop_drm_shim.so",
    "FD_GPU_ID",
    {"IR3_SHADER_DEBUG": "cs"},
)


@dataclass(frozen=True)
class Chip:
    title: str
    driver: Driver
    id: str


CHIPS = {
    "polaris10": Chip("RX 580", AMD, "polaris10"),
    "renoir": Chip("Renoir", AMD, "renoir"),
    "navi21": Chip("RX 6800", AMD, "navi21"),
    "navi31": Chip("RDNA3", AMD, "navi31"),
    "gfx1201": Chip("RDNA4", AMD, "gfx1201"),
    "tgl": Chip("Iris Xe", INTEL, "9a49 16 0"),
    "dg2": Chip("Arc A770", INTEL, "56a0 16 1"),
    "bmg": Chip("Arc B580", INTEL, "e20b 8 1"),
    "a660": Chip("Adreno 660", ADRENO, "660"),
    "a750": Chip("Adreno 750", ADRENO, "750"),
}


def set_up():
    debian.unpack(["mesa-vulkan-drivers", "mesa-drm-shim"], _ROOT)


def run(chip, command, **variables):
    """Runs a program to which the chip is the only GPU, and returns what it printed."""
    driver = chip.driver
    manifest = next(_ROOT.glob(f"usr/share/vulkan/icd.d/{driver.name}_icd*.json"))
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(("VK_", "PUMICE_"))
    }
    variables |= {
        driver.chip_variable: chip.id,
        "VK_DRIVER_FILES": str(manifest),
        "MESA_SHADER_CACHE_DISABLE": "1",
    }
    # This Mesa needs its own C library, so that library's loader starts the program.
    preloaded = f"{driver.shim} {_LIBRARIES}/libdrm.so.2 {_LIBRARIES}/libdrm_amdgpu.so.1"
    loader = [_LIBRARIES / "ld-linux-x86-64.so.2", "--library-path", _LIBRARIES]
    done = subprocess.run(
        [*loader, "--preload", preloaded, shutil.which(command[0]), *command[1:]],
        env=inherited | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode != 0:
        raise RuntimeError(f"{chip.title}: status {done.returncode}\n{done.stdout[-2000:]}")
    return done.stdout

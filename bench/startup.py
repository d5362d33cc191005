"""The seconds from ResNet-50's file to its first result, each time in a new process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pumice

from .models import MODELS

_SCRIPT = """
import sys, time
import numpy, pumice
image = numpy.ones((1, 3, 224, 224), "float32")
opens_the_device = pumice.asarray(0)
start = time.perf_counter()
pumice.load(sys.argv[1], precision="fp16", tune=sys.argv[2])(image)
print(time.perf_counter() - start)
"""
# The drivers have caches of their own.
_CACHES = ("PUMICE_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR")


def measure() -> dict[str, float]:
    workload = MODELS["resnet50"]()
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.pt2")
        pumice.export(workload.model, workload.inputs, path)
        for name, tune in (("cold", "false"), ("warm", "false"), ("tuning", "true")):
            command = [sys.executable, "-c", _SCRIPT, str(path), tune]
            variables = os.environ | dict.fromkeys(_CACHES, folder)
            results[name] = float(subprocess.check_output(command, env=variables))
            print(f"ResNet-50 to its first result, {name}: {results[name]:.2f} s", flush=True)
    return results

"""Runs a model over the rows of an .npy file with Ray Data, with one device for each worker.

The model takes one tensor and returns one, and its first dimension may be from 1 to --batch.
"""

import argparse
import math
import os
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import pumice

Batch = dict[str, NDArray[Any]]


def usable_devices() -> list[pumice.DeviceInfo]:
    """The GPUs, or without any the software drivers."""
    devices = pumice.devices()
    return [device for device in devices if device.kind != "software"] or devices


class Worker:
    def __init__(self, model: Path) -> None:
        (assigned,) = ray.get_gpu_ids()
        self.program = pumice.load(model, device=usable_devices()[int(assigned)].index)

    def __call__(self, batch: Batch) -> Batch:
        worker = f"process {os.getpid()} on device {self.program.device.index}"
        rows = batch["row"]
        return {"row": rows, "y": self.program(batch["x"]), "worker": np.full(len(rows), worker)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "input", "output"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--workers", type=int, help="by default one for each device")
    parser.add_argument("--batch", type=int, default=32)
    arguments = parser.parse_args()

    devices = len(usable_devices())
    workers = arguments.workers or devices
    # Ray does not know Vulkan, but it deals out the numbers of as many GPUs as it is told of. It
    # would take those numbers from CUDA_VISIBLE_DEVICES, and put them there.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    os.environ["RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"] = "1"
    ray.init(address="local", num_gpus=devices, include_dashboard=False)

    x = np.load(arguments.input)
    rows = ray.data.from_items([{"row": i, "x": row} for i, row in enumerate(x)])
    results = rows.map_batches(
        Worker,
        fn_constructor_args=(arguments.model.absolute(),),
        batch_size=arguments.batch,
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_gpus=1 / math.ceil(workers / devices),
    ).take_all()

    results.sort(key=lambda result: result["row"])
    np.save(arguments.output, np.stack([result["y"] for result in results]))
    for worker, count in Counter(result["worker"] for result in results).items():
        print(f"{count} rows by {worker}")


if __name__ == "__main__":
    main()

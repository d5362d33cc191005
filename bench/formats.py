"""Times .pte files beside the same model's .pt2, and int8 models beside float16.

python -m bench.formats make dist/formats.zip
python -m bench.formats time dist/formats.zip

Only `make` needs ExecuTorch and torchao. Its weights repeat, so that the archive is small enough
to take to another machine. `time` also takes a folder. Each folder within has a model.pt2, any
.pte files, and a call.npz with the inputs arr_0, arr_1, ... and the output `expected`.
"""

import argparse
import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import pumice

from . import executorch_files, timing
from .models import MODELS, Calling

# A prime, so that no two neighbouring rows are alike, and short enough for DEFLATE's window.
_PERIOD = 1009
_INT8 = "-int8"

Example = tuple[Any, tuple[Any, ...]]


def _repetitive(model: Any) -> Any:
    for weight in model.parameters():
        pattern = torch.randn(_PERIOD) * weight.std()
        if weight.dim() > 1:
            weight.view(-1).copy_(pattern.repeat(weight.numel() // _PERIOD + 1)[: weight.numel()])
    return model


def _convolutional(name: str, int8: bool = False) -> Example:
    workload = MODELS[name]()
    model, args = _repetitive(workload.model), workload.inputs
    norms = [module for module in model.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    # Exporters multiply the norms into the weights, which repeat only if all channels scale alike.
    for norm in norms:
        norm.weight.fill_(0.5)

    def calibrate(norm: Any, inputs: tuple[Any]) -> None:
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)))
        norm.running_var.fill_(inputs[0].var((0, 2, 3)).mean())

    hooks = [norm.register_forward_pre_hook(calibrate) for norm in norms]
    model(torch.randn(4, *args[0].shape[1:]))
    for hook in hooks:
        hook.remove()
    return executorch_files.quantize_pt2e(model, [args]) if int8 else model, args


def _bert() -> Example:
    import transformers

    sizes = {"hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 2048}
    config = transformers.BertConfig(vocab_size=8192, num_hidden_layers=4, use_cache=False, **sizes)
    model = Calling(transformers.BertModel(config, add_pooling_layer=False)).eval()
    return _repetitive(model), (torch.randint(8192, (1, 128)),)


def _llama(int4: bool = False) -> Example:
    sizes = {"dim": 512, "n_layers": 4, "n_heads": 8, "n_kv_heads": 4, "hidden_dim": 1536}
    lengths = {"max_seq_len": 256, "max_context_len": 256, "enable_dynamic_shape": True}
    model = executorch_files.Llama(custom_operators=True, vocab_size=8192, **sizes, **lengths)
    model = executorch_files.quantize_to_4_bits(_repetitive(model)) if int4 else _repetitive(model)
    return model, (torch.randint(8192, (1, 1)), torch.tensor([100]))


_EXAMPLES: dict[str, Callable[[], Example]] = {
    "resnet18": partial(_convolutional, "resnet18"),
    "resnet18" + _INT8: partial(_convolutional, "resnet18", int8=True),
    "mobilenet_v2": partial(_convolutional, "mobilenet_v2"),
    "bert-small": _bert,
    "llama-small": _llama,
    "llama-small-int4": partial(_llama, int4=True),
}


def _write(name: str, folder: Path) -> None:
    torch.manual_seed(0)
    model, args = _EXAMPLES[name]()
    decodes = isinstance(model, executorch_files.Llama)
    export = executorch_files.export_decoder if decodes else torch.export.export
    folder.mkdir()
    pumice.export(model, args, folder / "model.pt2")
    executorch_files.write_pte(export(model, args), folder / "vulkan.pte", vulkan=True)
    if not name.endswith("int4"):  # ExecuTorch has no portable kernels for groups of 4 bits.
        executorch_files.write_pte(export(model, args), folder / "portable.pte")
    np.savez(folder / "call.npz", *args, expected=model(*args))


def _make(archive: Path, names: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for name in names:
            print(name, flush=True)
            _write(name, Path(folder, name))
        made = Path(shutil.make_archive(str(archive.with_suffix("")), "zip", folder))
    print(f"{made}: {made.stat().st_size / 1e6:.1f} MB")


def _time_file(path: Path, precision: str, seconds: float) -> dict[str, Any]:
    given = dict(np.load(path.parent / "call.npz"))
    expected = given.pop("expected")
    inputs = [pumice.asarray(given[f"arr_{i}"]) for i in range(len(given))]
    program = pumice.load(path, precision=precision)
    error = np.abs(program(*inputs).numpy() - expected).max() / np.abs(expected).max()

    def call() -> None:
        program(*inputs)
        pumice.synchronize()

    stats = program.stats
    figures = {"dispatches": stats.dispatches, "weight_bytes": stats.weight_bytes}
    return timing.measure(call, seconds) | figures | {"error": float(error)}


def _time(root: Path, precision: str, seconds: float) -> dict[str, dict[str, Any]]:
    timing.hold_full_clock()
    device = pumice.asarray(0).device
    print(f"{device.name}, {device.kernel_path} kernels, precision {precision}")
    report: dict[str, dict[str, Any]] = {}
    for folder in sorted(path.parent for path in root.glob("*/model.pt2")):
        print(folder.name, flush=True)
        files = report[folder.name] = {}
        for path in [folder / "model.pt2", *sorted(folder.glob("*.pte"))]:
            row = files[path.name] = _time_file(path, precision, seconds)
            print(
                f"  {path.name:14} {row['median_ms']:9.3f} ms"
                f"  {row['median_ms'] / files['model.pt2']['median_ms']:5.2f} of the .pt2"
                f"  {row['dispatches']:4} dispatches  {row['weight_bytes'] / 1e6:7.2f} MB"
                f"  error {row['error']:.1e}",
                flush=True,
            )
        if folder.name.endswith(_INT8) and (floats := report.get(folder.name.removesuffix(_INT8))):
            ratio = files["model.pt2"]["median_ms"] / floats["model.pt2"]["median_ms"]
            print(f"  int8 takes {ratio:.2f} of the time of floats")
    return report


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.formats", description=__doc__)
    parser.add_argument("job", choices=["make", "time"])
    parser.add_argument("path", type=Path, help="a .zip, or for `time` a folder")
    parser.add_argument("--models", nargs="+", choices=_EXAMPLES, default=list(_EXAMPLES))
    parser.add_argument("--precision", choices=["native", "fp16"], default="fp16")
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument("--json", type=Path, help="also write the figures there")
    arguments = parser.parse_args()
    if arguments.job == "make":
        return _make(arguments.path, arguments.models)
    with tempfile.TemporaryDirectory() as unpacked:
        root = arguments.path if arguments.path.is_dir() else Path(unpacked)
        if root != arguments.path:
            shutil.unpack_archive(arguments.path, root)
        report = _time(root, arguments.precision, arguments.seconds)
    if not report:
        sys.exit(f"bench: {arguments.path} has no folder with a model.pt2")
    if arguments.json:
        arguments.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    try:
        main()
    except (pumice.Error, OSError) as failure:
        sys.exit(f"bench: {failure}")

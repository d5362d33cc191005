"""The results as a bar chart, with a panel for each model."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

_LABELS = {
    "pumice": "Pumice",
    "pumice-tuned": "Pumice, tuned",
    "pumice-host": "Pumice, with host copies",
    "ncnn": "ncnn Vulkan, with host copies",
    "cuda-eager": "PyTorch CUDA, eager",
    "cuda-graph": "PyTorch CUDA graph",
    "cuda-graph-nhwc": "PyTorch CUDA graph, channels last",
    "inductor": "Inductor, as a CUDA graph",
}
_INCHES_PER_BAR = 0.24


def draw(report: dict[str, Any], path: Path) -> None:
    models = {name: entry["times"] for name, entry in report["models"].items() if entry["times"]}
    if not models:
        return
    columns = min(len(models), 2)
    rows = -(-len(models) // columns)
    height = (rows * (max(map(len, models.values())) + 2) + 2) * _INCHES_PER_BAR
    figure = Figure(figsize=(6.5 * columns, height), layout="constrained")
    figure.suptitle(f"Median time of a call on {report['device']}")
    for place, (name, times) in enumerate(models.items(), 1):
        panel = figure.add_subplot(rows, columns, place)
        drawn = panel.barh(
            [_LABELS[contender] for contender in times],
            [figures["median_ms"] for figures in times.values()],
            color=["#d9480f" if key.startswith("pumice") else "#adb5bd" for key in times],
        )
        panel.bar_label(drawn, fmt="%.2f ms", padding=3)
        panel.set_title(name, loc="left", fontweight="bold", fontsize="medium")
        panel.invert_yaxis()
        panel.margins(x=0.2)
        panel.set_xticks([])
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=100)

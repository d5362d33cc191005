from pathlib import Path

import numpy as np
import pytest
import torch
from checks import assert_same
from PIL import Image
from ultralytics import YOLO

from bench.models import calibrated

pytestmark = pytest.mark.slow


def picture(seed):
    return np.random.default_rng(seed).integers(0, 255, (64, 64, 3), dtype=np.uint8)


def detector(name="yolo11n.yaml"):
    torch.manual_seed(0)
    model = YOLO(name)
    calibrated(model.model, 3, 64, 64)
    return model


@pytest.mark.parametrize("device", [None, "vulkan"])
def test_predict(device):
    settings = {"imgsz": 64, "conf": 1e-6, "max_det": 3, "verbose": False}
    (expected,) = detector()(picture(0), device="cpu", **settings)
    (actual,) = detector()(picture(0), device=device, **settings)
    assert expected.boxes.data.is_cpu
    assert actual.boxes.data.is_vulkan
    assert len(expected.boxes) == 3
    assert_same(actual.boxes.data.cpu(), expected.boxes.data, 1e-3)


def test_train(monkeypatch):
    for part in ("images", "labels"):
        Path(part).mkdir()
    for seed in range(4):
        Image.fromarray(picture(seed)).save(f"images/{seed}.png")
        Path(f"labels/{seed}.txt").write_text(f"{seed % 2} 0.5 0.5 0.6 0.7")
    Path("data.yaml").write_text(f"path: {Path.cwd()}\ntrain: images\nval: images\nnames: [a, b]")
    # These would download a font, and weights.
    monkeypatch.setattr("ultralytics.data.utils.check_font", lambda *_: None)
    monkeypatch.setattr("ultralytics.engine.trainer.check_amp", lambda _: True)

    def losses(**options):
        model = YOLO("yolo11n.yaml")
        settings = {"epochs": 1, "imgsz": 64, "batch": 4, "workers": 0, "plots": False}
        model.train(data="data.yaml", project=Path.cwd(), **settings, **options)
        assert model.trainer.best.exists()
        found = model.trainer.label_loss_items(model.trainer.tloss)
        return model.trainer, torch.tensor(list(found.values()))

    expected = losses(device="cpu", amp=False)[1]
    trainer, actual = losses(amp=False)
    assert trainer.device.type == "vulkan"
    assert_same(actual, expected, 1e-2)
    trainer, actual = losses(device="vulkan")
    assert trainer.scaler.is_enabled()
    assert actual.isfinite().all()

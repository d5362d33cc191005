import lightning
import pytest
import torch
from checks import assert_same
from torch import nn


class Fitting(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
        self.seen = set()

    def training_step(self, batch):
        result = self.layers(batch)
        self.seen.add((result.device.type, result.dtype))
        self.log("loss", loss := result.float().square().mean(), on_epoch=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)


def fitted(resume=None, max_epochs=2, **options):
    lightning.seed_everything(0)
    model, rows = Fitting(), torch.utils.data.DataLoader(torch.randn(8, 4), batch_size=4)
    trainer = lightning.Trainer(
        max_epochs=max_epochs,
        logger=False,
        enable_progress_bar=False,
        gradient_clip_val=1.0,
        **options,
    )
    trainer.fit(model, rows, ckpt_path=resume)
    trainer.save_checkpoint("last.ckpt")
    return model.seen, model.layers[0].weight.detach().cpu()


@pytest.mark.parametrize(
    ("options", "dtype", "tolerance"),
    [
        ({}, torch.float32, 1e-5),
        ({"accelerator": "vulkan", "precision": "16-mixed"}, torch.float16, 2e-3),
        ({"accelerator": "gpu", "devices": [0], "precision": "bf16-mixed"}, torch.bfloat16, 2e-2),
    ],
    ids=str,
)
def test_a_trainer_takes_the_gpu(options, dtype, tolerance):
    on_cpu, expected = fitted(accelerator="cpu")
    seen, actual = fitted(**options)
    assert (on_cpu, seen) == ({("cpu", torch.float32)}, {("vulkan", dtype)})
    assert_same(actual, expected, tolerance)


def test_a_trainer_resumes():
    expected = fitted()[1]
    fitted(max_epochs=1)
    assert torch.equal(fitted("last.ckpt")[1], expected)


@pytest.mark.parametrize("accelerator", ["auto", "vulkan"])
def test_fabric(accelerator):
    fabric = lightning.Fabric(accelerator=accelerator, precision="16-mixed")
    layer, x = nn.Linear(4, 1), torch.randn(3, 4)
    expected = layer.weight.detach() - 0.1 * x.mean(0) / 64
    model, optimizer = fabric.setup(layer, torch.optim.SGD(layer.parameters(), 0.1))
    fabric.backward(model(fabric.to_device(x)).mean() / 64)
    optimizer.step()
    assert layer.weight.is_vulkan
    assert_same(layer.weight.detach().cpu(), expected, 1e-4)

"""One model of each family in torchvision, and a UNet, with random weights."""

import pytest
import torch
import torchvision
from checks import relative_error
from plain_export import check_plain_export
from torch.utils._pytree import tree_leaves

from bench.models import calibrated

# By name: the side of the image, and arguments that keep the model small and offline.
NO_BACKBONE = {"weights_backbone": None}
FAMILIES = {
    "alexnet": (96, {}),
    "convnext_tiny": (64, {"layer_scale": 0.5}),
    "densenet121": (64, {}),
    "efficientnet_b1": (64, {}),
    "efficientnet_v2_s": (64, {}),
    "googlenet": (96, {"init_weights": False, "aux_logits": False, "transform_input": True}),
    "inception_v3": (139, {"init_weights": False, "aux_logits": False}),
    "maxvit_t": (224, {}),
    "mnasnet0_5": (64, {}),
    "mobilenet_v2": (64, {}),
    "mobilenet_v3_small": (64, {}),
    "regnet_x_400mf": (64, {}),
    "regnet_y_400mf": (64, {}),
    "resnet34": (64, {}),
    "resnext50_32x4d": (64, {}),
    "shufflenet_v2_x0_5": (64, {}),
    "squeezenet1_1": (96, {}),
    "swin_t": (96, {}),
    "swin_v2_t": (96, {}),
    "vgg11_bn": (64, {}),
    "vit_b_32": (96, {"image_size": 96}),
    "wide_resnet50_2": (64, {}),
    "deeplabv3_mobilenet_v3_large": (96, NO_BACKBONE),
    "deeplabv3_resnet50": (64, NO_BACKBONE),
    "fcn_resnet50": (64, NO_BACKBONE),
    "lraspp_mobilenet_v3_large": (96, NO_BACKBONE),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_torchvision(name):
    side, arguments = FAMILIES[name]
    model = torchvision.models.get_model(name, **arguments)
    for module in model.modules():
        # Some heads start at zero, and some layers so small that the input fades away.
        if isinstance(module, (torch.nn.Linear, torch.nn.Conv2d)):
            torch.nn.init.kaiming_normal_(module.weight, a=1)
            if module.bias is not None:
                torch.nn.init.normal_(module.bias, std=0.01)
    model = calibrated(model, 3, side, side)
    x = torch.randn(2, 3, side, side)
    with torch.no_grad():
        one, other = tree_leaves(model(x))[0]
    assert relative_error(one, other) > 0.01, "the output ignores the input"
    check_plain_export(model, x[:1].clone())


def test_diffusers_unet():
    import diffusers

    model = diffusers.UNet2DConditionModel(
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        cross_attention_dim=24,
        attention_head_dim=4,
    )
    inputs = torch.randn(2, 4, 16, 16), torch.tensor([981, 20]), torch.randn(2, 7, 24)
    check_plain_export(model, *inputs, return_dict=False)

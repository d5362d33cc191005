"""Models that rotate by complex numbers."""

import diffusers
import pytest
import torch
from checks import assert_same
from torch.utils._pytree import tree_leaves, tree_map_only


def qwen_image():
    model = diffusers.QwenImageTransformer2DModel(
        in_channels=16,
        out_channels=4,
        num_layers=1,
        attention_head_dim=16,
        num_attention_heads=2,
        joint_attention_dim=8,
        axes_dims_rope=(8, 4, 4),
    )
    return model, {
        "hidden_states": torch.randn(1, 12, 16),
        "encoder_hidden_states": torch.randn(1, 5, 8),
        "encoder_hidden_states_mask": torch.ones(1, 5, dtype=torch.bool),
        "timestep": torch.tensor([0.5]),
        "img_shapes": [[(1, 3, 4)]],
    }


def z_image():
    model = diffusers.ZImageTransformer2DModel(
        in_channels=4,
        dim=32,
        n_layers=1,
        n_refiner_layers=1,
        n_heads=2,
        n_kv_heads=2,
        cap_feat_dim=8,
        axes_dims=[8, 4, 4],
        axes_lens=[64, 16, 16],
    )
    for token in (model.x_pad_token, model.cap_pad_token):
        torch.nn.init.normal_(token)
    return model, {
        "x": [torch.randn(4, 1, 6, 8)],
        "t": torch.tensor([0.5]),
        "cap_feats": [torch.randn(5, 8)],
    }


def wan():
    model = diffusers.WanTransformer3DModel(
        num_attention_heads=2,
        attention_head_dim=12,
        in_channels=4,
        out_channels=4,
        text_dim=8,
        freq_dim=16,
        ffn_dim=32,
        num_layers=1,
        rope_max_seq_len=16,
    )
    return model, {
        "hidden_states": torch.randn(1, 4, 2, 6, 8),
        "timestep": torch.tensor([500]),
        "encoder_hidden_states": torch.randn(1, 5, 8),
    }


@torch.no_grad()
@pytest.mark.parametrize("make", [qwen_image, z_image, wan])
@pytest.mark.parametrize("compiles", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float32, 1e-4), pytest.param(torch.bfloat16, 5e-2, marks=pytest.mark.slow)],
)
@pytest.mark.filterwarnings("error:a graph runs in PyTorch")
def test_a_transformer(make, compiles, dtype, tolerance):
    model, inputs = make()
    model.eval().to(dtype)
    inputs = tree_map_only(
        torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, inputs
    )
    twin = make()[0].eval().to("vulkan", dtype)  # A model keeps its tables of positions.
    twin.load_state_dict(model.state_dict())
    torch.compiler.reset()
    given = tree_map_only(torch.Tensor, torch.Tensor.vulkan, inputs)
    if make is z_image:
        twin(**given)  # Its first call makes those tables, which Dynamo cannot trace on any device.
    actual = (torch.compile(twin, fullgraph=True) if compiles else twin)(**given, return_dict=False)
    expected = tree_leaves(model(**inputs, return_dict=False))
    assert_same([x.cpu() for x in tree_leaves(actual)], expected, tolerance)

"""The example, on a pipeline of Stable Diffusion's form with tiny layers."""

import runpy
import string
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image


def tiny_pipeline():
    import diffusers
    import transformers

    words = ["<|startoftext|>", "<|endoftext|>"]
    words += [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    vocabulary = {word: number for number, word in enumerate(words)}
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    text = transformers.CLIPTextConfig(
        vocab_size=len(words), num_hidden_layers=1, bos_token_id=0, eos_token_id=1, **sizes
    )
    blocks = {"block_out_channels": (16, 16), "layers_per_block": 1, "norm_num_groups": 4}
    return diffusers.StableDiffusionPipeline(
        vae=diffusers.AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 2,
            up_block_types=["UpDecoderBlock2D"] * 2,
            force_upcast=False,
            **blocks,
        ),
        text_encoder=transformers.CLIPTextModel(text).eval(),
        tokenizer=transformers.CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=12),
        unet=diffusers.UNet2DConditionModel(
            sample_size=8,
            down_block_types=("DownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "UpBlock2D"),
            cross_attention_dim=16,
            attention_head_dim=2,
            **blocks,
        ),
        scheduler=diffusers.DDIMScheduler(steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_picture_is_that_of_the_cpu(tmp_path, monkeypatch):
    pipeline, picture = tiny_pipeline(), tmp_path / "picture.png"
    pipeline.save_pretrained(tmp_path)
    command = ["", str(tmp_path), "a cat", "--steps", "3", "--output", str(picture)]
    monkeypatch.setattr(sys, "argv", command)
    runpy.run_path(Path(__file__).parents[2] / "examples" / "text_to_image.py", run_name="__main__")
    expected = pipeline("a cat", num_inference_steps=3, generator=torch.Generator().manual_seed(0))
    expected = np.asarray(expected.images[0], dtype=int)
    assert expected.std() > 10
    assert np.abs(np.asarray(Image.open(picture)) - expected).max() <= 2

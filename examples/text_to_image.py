"""Paints a picture with a pipeline of diffusers, whose denoiser and VAE run on the GPU.

pip install diffusers transformers
python examples/text_to_image.py stabilityai/sd-turbo "a lighthouse at dusk" --steps 2 --guidance 0
"""

import argparse
import time
from typing import Any

import diffusers
import torch

import pumice


def move_to_gpu(module: Any, precision: str) -> None:
    """The module is compiled at its first call, with the arguments that the pipeline gives it."""

    def first_call(*args: Any, **kwargs: Any) -> Any:
        del module.forward
        module.forward = pumice.compile(module, args, kwargs, precision=precision)
        return module(*args, **kwargs)

    module.forward = first_call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a folder, or a name on Hugging Face")
    parser.add_argument("prompt")
    parser.add_argument("--output", default="picture.png")
    parser.add_argument("--steps", type=int, default=25)
    parser.add_argument("--guidance", type=float, default=7.5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--precision", choices=["native", "fp16", "bf16"], default="fp16")
    arguments = parser.parse_args()

    pipeline = diffusers.AutoPipelineForText2Image.from_pretrained(arguments.model)
    denoiser = pipeline.components.get("unet") or pipeline.transformer
    move_to_gpu(denoiser, arguments.precision)
    # Some VAEs overflow float16, and say so. bfloat16 has the range of float32.
    overflows = arguments.precision == "fp16" and pipeline.vae.config.get("force_upcast")
    move_to_gpu(pipeline.vae.decoder, "bf16" if overflows else arguments.precision)

    start = time.perf_counter()
    picture = pipeline(
        arguments.prompt,
        num_inference_steps=arguments.steps,
        guidance_scale=arguments.guidance,
        generator=torch.Generator().manual_seed(arguments.seed),
    ).images[0]
    picture.save(arguments.output)
    device = denoiser.forward.device.name
    print(f"{arguments.output}: {time.perf_counter() - start:.1f} s on {device}, with compiling")


if __name__ == "__main__":
    main()

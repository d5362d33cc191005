"""Classifies a photograph with a pretrained ResNet-18 on Vulkan."""

import argparse
import statistics
import sys
import timeit
from importlib.resources import files

import timm
import torch
from PIL import Image

import pumice

MODEL = "hf-hub:timm/resnet18.a1_in1k"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", default=str(files("skimage.data") / "chelsea.png"))
    parser.add_argument("--precision", choices=["native", "fp16"], default="native")
    arguments = parser.parse_args()

    photograph = Image.open(arguments.image).convert("RGB")
    model = timm.create_model(MODEL, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    batch = prepare(photograph)[None]

    program = pumice.compile(model, (batch,), precision=arguments.precision)
    scores = program(batch)

    labels = timm.data.ImageNetInfo()
    for probability, index in zip(*scores[0].softmax(0).topk(5), strict=True):
        print(f"{probability:6.1%}  {labels.index_to_description(int(index))}")
    seconds = statistics.median(timeit.repeat(lambda: program(batch), number=1, repeat=5))
    with torch.no_grad():
        expected = model(batch)
    distance = (scores - expected).abs().max() / expected.abs().max()
    print(f"\nDevice:    {program.device.name}")
    print(f"Time:      {seconds * 1000:.2f} ms a call, in {program.stats.dispatches} dispatches")
    print(f"Distance:  {distance:.1e} from PyTorch on the CPU, relative to the largest score")


if __name__ == "__main__":
    try:
        main()
    except (pumice.Error, OSError) as error:
        sys.exit(f"classify: {error}")

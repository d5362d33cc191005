from functools import partial

import pytest
import torch
import torchvision
from beside_cpu import counted
from checks import assert_same
from roads import ROADS, TRAINING_ROADS, check_backward, check_on
from torchvision import ops


def boxes(count, extent=40):
    corners = torch.rand(count, 2) * extent
    return torch.cat([corners, corners + torch.rand(count, 2) * extent / 2], 1)


def regions(count):
    """Some reach beyond the image."""
    return torch.cat([torch.randint(2, (count, 1)).float(), boxes(count, 22) - 3], 1)


@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 700, 3000])
def test_nms(count):
    scores = torch.rand(count).mul(50).round()  # With ties.
    check_on("eager", lambda b, s: ops.nms(b, s, 0.3), boxes(count), scores)


@ROADS
def test_nms_feeds_other_operators(road):
    def best(b, s):
        return b[ops.nms(b, s, 0.5)].sum(0)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        check_on(road, best, boxes(100), torch.rand(100))


POOLINGS = pytest.mark.parametrize(
    "pooling",
    [
        lambda x, r: ops.roi_align(x, r, (3, 2), 0.5, 2),
        lambda x, r: ops.roi_align(x, r, 2, 0.5, -1, aligned=True),
        lambda x, r: ops.roi_pool(x, r, (2, 3), 0.5),
    ],
    ids=["sampled", "adaptive", "largest"],
)


@ROADS
@POOLINGS
def test_regions(road, pooling):
    check_on(road, pooling, torch.randn(2, 5, 12, 13), regions(9))


@TRAINING_ROADS
@POOLINGS
def test_gradients_of_regions(road, pooling):
    check_backward(road, lambda x, r: pooling(x, r.detach()), torch.randn(2, 5, 12, 13), regions(9))


def deformed(x, offset, weight, bias, mask):
    return ops.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)


def deformable_inputs():
    shapes = (2, 6, 7, 8), (2, 36, 4, 6), (4, 3, 3, 2), (4,), (2, 18, 4, 6)
    return [torch.randn(shape) for shape in shapes]


@ROADS
def test_deformable_convolution(road):
    check_on(road, deformed, *deformable_inputs())
    check_on(road, lambda *given: deformed(*given, None, None), *deformable_inputs()[:3])


@TRAINING_ROADS
def test_gradients_of_deformable_convolution(road):
    check_backward(road, deformed, *deformable_inputs())


def test_autocast_computes_in_float32():
    x, places = torch.randn(2, 5, 12, 13).half(), regions(4)
    found, scores = boxes(50), torch.rand(50).half()
    image, *rest = deformable_inputs()
    with torch.autocast("vulkan"):
        actual = [
            ops.roi_align(x.vulkan(), places.vulkan(), 2),
            ops.roi_pool(x.vulkan(), places.vulkan(), 2),
            ops.nms(found.vulkan(), scores.vulkan(), 0.5),
            deformed(image.half().vulkan(), *(one.vulkan() for one in rest)),
        ]
    expected = [
        ops.roi_align(x.float(), places, 2).half(),
        ops.roi_pool(x.float(), places, 2).half(),
        ops.nms(found, scores.float(), 0.5),
        deformed(image.half().float(), *rest).half(),
    ]
    assert_same([one.cpu() for one in actual], expected)


def test_masks_of_new_sizes_need_no_new_shaders():
    mask = torch.rand(1, 1, 30, 30)

    def resize(*sizes):
        for size in sizes:
            check_on(
                "eager", partial(torch.nn.functional.interpolate, size=size, mode="bilinear"), mask
            )

    resize((40, 20))
    assert counted("pipelines_made", lambda: resize((30, 30), (7, 61), (64, 2))) == 0


def small_mask_rcnn():
    detection = torchvision.models.detection
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 8, 8), torch.nn.ReLU())
    backbone.out_channels = 8
    return detection.MaskRCNN(
        backbone,
        min_size=64,
        max_size=64,
        rpn_anchor_generator=detection.rpn.AnchorGenerator([(16, 32)], [(1.0,)]),
        box_roi_pool=ops.MultiScaleRoIAlign(["0"], 2, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(32, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, 3),
        mask_roi_pool=ops.MultiScaleRoIAlign(["0"], 4, 2),
        mask_head=torch.nn.Conv2d(8, 8, 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
        box_detections_per_img=3,
    )


def test_mask_rcnn_predicts_as_on_the_cpu():
    model, image = small_mask_rcnn().eval(), torch.rand(3, 60, 64)
    with torch.no_grad():
        (expected,) = model([image])
        (actual,) = model.vulkan()([image.vulkan()])
    assert len(expected["boxes"]) == 3
    assert_same({name: x.cpu() for name, x in actual.items()}, expected, 1e-4)


@pytest.mark.slow
def test_mask_rcnn_with_autocast():
    model, image = small_mask_rcnn(), torch.rand(3, 60, 64)
    target = {
        "boxes": torch.tensor([[5.0, 8, 40, 44]]),
        "labels": torch.tensor([1]),
        "masks": (torch.rand(1, 60, 64) > 0.5).byte(),
    }
    # These hardly depend on the regions that are drawn.
    expected = model([image], [target])["loss_objectness"]
    with torch.autocast("vulkan"):
        losses = model.vulkan()([image.vulkan()], [{k: x.vulkan() for k, x in target.items()}])
    sum(losses.values()).backward()
    assert_same(losses["loss_objectness"].cpu(), expected, 2e-2)
    assert all(one.grad.isfinite().all() for one in model.parameters())
    with torch.no_grad(), torch.autocast("vulkan"):
        (found,) = model.eval()([image.vulkan()])
    assert found["masks"].shape == (3, 1, 60, 64)

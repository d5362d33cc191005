import pytest
import torch
from beside_cpu import counted
from roads import ROADS, TRAINING_ROADS, check_backward, check_on

ENDS = torch.tensor([5, 5, 70, 96], dtype=torch.int32)


def grouped(a, b, ends):
    return torch._grouped_mm(a, b, ends)


def one_by_one(a, b, ends):
    parts = [slice(*pair) for pair in zip([0, *ends.tolist()], ends.tolist(), strict=False)]
    if b.dim() == 3:
        return torch.cat([a[part] @ b[i] for i, part in enumerate(parts)])
    if a.dim() == 3:
        return torch.cat([a[i] @ b[:, part] for i, part in enumerate(parts)], 1)
    return torch.stack([a[:, part] @ b[part] for part in parts])


@ROADS
@pytest.mark.parametrize(
    "shapes", [((96, 32), (4, 32, 24)), ((16, 96), (96, 24)), ((4, 16, 32), (32, 96))], ids=str
)
def test_grouped_matmul(road, shapes):
    a, b = (torch.randn(shape).bfloat16() for shape in shapes)
    check_on(road, grouped, a, b, ENDS, truth=one_by_one)


@TRAINING_ROADS
def test_gradients_of_grouped_matmul(road):
    a, b = torch.randn(96, 32).bfloat16(), torch.randn(4, 24, 32).bfloat16().mT
    check_backward(road, grouped, a, b, ENDS, truth=one_by_one, tolerance=1.6e-2)


def test_offsets_are_read_on_the_gpu():
    a, b = torch.randn(96, 32, device="vulkan"), torch.randn(4, 32, 24, device="vulkan")
    grouped(a, b, ENDS.vulkan())
    others = torch.tensor([40, 41, 50, 96], dtype=torch.int32).vulkan()
    assert counted("plans", lambda: grouped(a, b, others)) == 0
    torch.testing.assert_close(grouped(a, b, others).cpu(), one_by_one(a.cpu(), b.cpu(), others))


@TRAINING_ROADS
def test_histogram_of_integers(road):
    check_on(
        road,
        lambda x: torch.histc(x, 8, 0, 7),
        torch.randint(-1, 10, (300,), dtype=torch.int32),
        truth=lambda x: torch.histc(x.float(), 8, 0, 7).int(),
    )

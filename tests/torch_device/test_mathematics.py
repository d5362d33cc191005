"""What conformance checks eagerly, on the other roads."""

import pytest
import torch
from beside_cpu import WAYS, check_gradients
from roads import ROADS, TRAINING_ROADS, check_backward, check_on
from torch import linalg, special
from torch.nn import functional


def algebra(a, b):
    positive = a @ a.mH + torch.eye(4, device=a.device)
    lower = linalg.cholesky(positive)
    return (
        linalg.solve(positive, b)
        + linalg.inv(positive) @ b
        + linalg.solve_triangular(lower, b, upper=False) * linalg.det(a)[:, None, None]
    )


@ROADS
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_linear_algebra(road, dtype):
    a, b = torch.randn(3, 4, 4, dtype=dtype), torch.randn(3, 4, 2, dtype=dtype)
    check_on(road, algebra, a, b, tolerance=1e-4)


@TRAINING_ROADS
def test_gradients_of_linear_algebra(road):
    check_backward(road, algebra, torch.randn(3, 4, 4), torch.randn(3, 4, 2))


@WAYS
@pytest.mark.parametrize("turn", [torch.clone, lambda a: a.mT], ids=["rows", "columns"])
def test_gradients_of_determinants(way, turn):
    def both(a):
        return linalg.det(turn(a)) + linalg.slogdet(turn(a)).logabsdet

    check_gradients(both, torch.randn(3, 4, 4), way=way)


@ROADS
def test_qr(road):
    check_on(road, lambda a: tuple(linalg.qr(a)), torch.randn(2, 7, 4) * 1e25)


def test_a_singular_matrix_raises():
    for function in (linalg.inv, linalg.cholesky):
        with pytest.raises(linalg.LinAlgError):
            function(torch.zeros(2, 3, 3, device="vulkan")).cpu()


def functions(x):
    unary = (torch.lgamma, torch.digamma, special.i0e, special.i1, special.erfcx, special.log_ndtr)
    others = (special.ndtri(x / 5), special.polygamma(1, x), special.gammainc(x.detach() + 1, x))
    return torch.stack([*(function(x) for function in unary), *others]).tanh()


@ROADS
def test_special_functions(road):
    check_on(road, functions, torch.rand(50) * 4 + 0.1)


@TRAINING_ROADS
def test_gradients_of_special_functions(road):
    check_backward(road, functions, torch.rand(50) * 4 + 0.1)


def transcription_loss(scores, labels):
    return functional.ctc_loss(scores.log_softmax(2), labels, [12, 9, 12], [4, 0, 3])


def test_ctc_loss():
    check_backward("eager", transcription_loss, torch.randn(12, 3, 5), torch.randint(1, 5, (3, 4)))


@TRAINING_ROADS
def test_gradients_of_samples_and_bags(road):
    check_backward(
        road,
        lambda x, grid: functional.grid_sample(x, grid, align_corners=False),
        *(torch.randn(2, 3, 5, 6), torch.randn(2, 4, 4, 2)),
    )
    check_backward(
        road,
        lambda table, rows, starts: functional.embedding_bag(rows, table, starts),
        *(torch.randn(7, 3), torch.randint(7, (11,)), torch.tensor([0, 4, 4, 9])),
    )


@pytest.mark.filterwarnings("ignore:.*runs on the CPU")
def test_the_cpus_flash_attention_gives_its_logsumexp(monkeypatch):
    monkeypatch.delenv("PUMICE_STRICT")
    attend = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    check_on("eager", attend, *torch.randn(3, 2, 2, 5, 8))

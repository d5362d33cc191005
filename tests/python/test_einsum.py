import pytest
import torch
import torch.nn.functional as F
from cases import check_each, sample


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_labelled_products(dtype):
    check_each(
        {"a": sample(dtype, 2, 3, 4), "b": sample(dtype, 2, 4, 5), "m": sample(dtype, 4, 4)},
        lambda a, b: torch.einsum("bik, bkj -> jbi", a, b),
        lambda a, b, m: torch.einsum("...ik,kl,...lj", a, m, b[:1]),
        lambda a, m: (torch.einsum("ii", m), torch.einsum("ii->i", m), torch.einsum("cBa", a)),
        lambda a, m: (torch.einsum("...k,kj->", a, m), torch.einsum("i,j->ij", m[0], a[0, 0])),
        lambda a, b: (torch.tensordot(a, b, ([0, 2], [0, 1])), torch.inner(a, b.mT)),
        lambda a, b, m: (torch.outer(m[0], b[0, 0]), torch.addr(m, m[0], m[1], beta=2, alpha=3)),
        lambda a, b: torch.addbmm(b[0, 0], a, b, beta=3, alpha=2),
        lambda a, b: F.bilinear(a[0], b.mT[0, :3, :].repeat(1, 2)[:, :5], b, a[:, 0, 0]),
    )

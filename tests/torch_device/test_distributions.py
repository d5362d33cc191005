import pytest
import torch
from checks import assert_same
from torch import distributions as d

COUNT = 20000

KINDS = {
    "gamma": lambda t: d.Gamma(t([0.05, 0.7, 3.0, 200.0]), t(2.0)),
    "beta": lambda t: d.Beta(t([0.3, 5.0]), t([0.4, 2.0])),
    "dirichlet": lambda t: d.Dirichlet(t([0.2, 1.0, 7.0])),
    "student": lambda t: d.StudentT(t([3.0, 30.0])),
    "poisson": lambda t: d.Poisson(t([0.0, 0.3, 9.0, 11.0, 5000.0])),
    "binomial": lambda t: d.Binomial(t([1.0, 20, 20, 1000, 1000]), t([0.5, 0.1, 0.95, 0.4, 1.0])),
    "negative binomial": lambda t: d.NegativeBinomial(t([4.0]), t([0.6])),
    "categorical": lambda t: d.Categorical(t([0.1, 0.0, 0.6, 0.3])),
    "geometric": lambda t: d.Geometric(t([0.2])),
    "multivariate": lambda t: d.MultivariateNormal(t([1.0, 2]), t([[2.0, 0.9], [0.9, 1]])),
}


def here(values):
    return torch.tensor(values, device="vulkan")


def distance(a, b):
    """Kolmogorov's: the largest difference between the shares below a value."""
    a, b = a.sort().values, b.sort().values
    both = torch.cat([a, b])
    below = [torch.searchsorted(x, both, right=True) for x in (a, b)]
    return (below[0] - below[1]).abs().max() / COUNT


@pytest.mark.parametrize("kind", KINDS)
def test_samples_follow_those_of_the_cpu(kind):
    ours, theirs = KINDS[kind](here), KINDS[kind](torch.tensor)
    actual, expected = ours.sample([COUNT]), theirs.sample([COUNT])
    assert actual.dtype == expected.dtype
    columns = (x.cpu().reshape(COUNT, -1).T.contiguous() for x in (actual, expected))
    # Two samples of one distribution are further apart once in a million times.
    assert max(map(distance, *columns)) < 2.7 * (2 / COUNT) ** 0.5
    some = expected[:50]
    torch.testing.assert_close(
        ours.log_prob(some.vulkan()).cpu(), theirs.log_prob(some), rtol=1e-3, atol=1e-2
    )


def test_a_seed_repeats_the_samples():
    def draw(seed):
        torch.manual_seed(seed)
        return torch.cat([KINDS[kind](here).sample() for kind in ("gamma", "poisson", "binomial")])

    assert torch.equal(draw(1), draw(1))
    assert not torch.equal(draw(1), draw(2))


def test_reparameterized_gradients():
    shapes = torch.tensor([0.1, 0.9, 3.0, 9.0, 60.0]).repeat(40)
    x = d.Gamma(shapes, 1).sample()
    share = d.Beta(shapes, shapes.flip(0)).sample().clamp(1e-4, 1 - 1e-4)
    for function, given in (
        (torch._standard_gamma_grad, (shapes, x)),
        (torch._dirichlet_grad, (share, shapes, shapes + shapes.flip(0))),
    ):
        actual = function(*(one.vulkan() for one in given)).cpu()
        # PyTorch's own are approximations that are good to about this.
        torch.testing.assert_close(actual, function(*given), rtol=5e-3, atol=1e-4)


def test_gradients_of_a_mean_reach_the_parameters():
    shape = here([0.5, 4.0]).requires_grad_()
    d.Gamma(shape, 2.0).rsample([COUNT]).mean(0).sum().backward()
    assert_same(shape.grad.cpu(), torch.tensor([0.5, 0.5]), 3e-2)

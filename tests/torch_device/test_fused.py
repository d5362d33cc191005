"""Losses, norms, activations, recurrent layers and lists, in their fused forms."""

import copy
from functools import partial

import pytest
import torch
from beside_cpu import WAYS, check, check_gradients, counted, with_gradients
from checks import assert_same
from torch import nn
from torch.nn import functional

from pumice._fused import _recurrent


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("sizes", [(9, 301), (3, 5, 4, 6)])
@pytest.mark.parametrize("extra", ["weight", "smoothing"])
def test_cross_entropy(reduction, sizes, extra):
    weight = torch.rand(sizes[1])

    def loss(scores, target):
        options = {"weight": weight.to(scores)} if extra == "weight" else {"label_smoothing": 0.2}
        return functional.cross_entropy(
            scores, target, ignore_index=2, reduction=reduction, **options
        )

    inputs = torch.randn(sizes) * 4 + 100, torch.randint(5, (sizes[0], *sizes[2:]))
    for order in (1, 2):
        check_gradients(loss, *inputs, order=order)


@WAYS
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cross_entropy_of_masked_scores(way, dtype):
    scores = torch.randn(6, 40).to(dtype)
    scores[:, 20:] = -torch.inf
    target = torch.tensor([0, -100, 19, 3, -100, 7])
    check_gradients(lambda *x: functional.cross_entropy(*x), scores, target, way=way)


def test_cross_entropy_of_bad_or_no_targets():
    scores = torch.randn(2, 4, device="vulkan")
    assert functional.cross_entropy(scores, torch.full((2,), -100).vulkan()).isnan()
    with pytest.raises(RuntimeError, match="out of bounds"):
        functional.cross_entropy(scores, torch.tensor([1, 4]).vulkan()).item()


def test_scores_may_change_before_the_backward_pass():
    def loss(x):
        scores = x * 2
        found = functional.cross_entropy(scores, torch.arange(3, device=x.device))
        scores.detach().zero_()
        return found

    check_gradients(loss, torch.randn(3, 4))


@pytest.mark.parametrize("sizes", [(6, 8), (2, 3, 5, 8)])
@pytest.mark.parametrize("biases", [0, 1])
def test_linear(sizes, biases):
    inputs = torch.randn(sizes), torch.randn(8, 7).t(), *torch.randn(biases, 7)
    for order in (1, 2):
        check_gradients(lambda *x: functional.linear(*x).sin(), *inputs, order=order)
    jacobians = partial(torch.autograd.functional.jacobian, functional.linear, vectorize=True)
    assert_same(
        [x.cpu() for x in jacobians(tuple(x.vulkan() for x in inputs))], list(jacobians(inputs))
    )


def test_linear_of_no_rows():
    inputs = torch.ones(0, 8), torch.ones(7, 8), torch.ones(7)
    assert_same(
        *(with_gradients(functional.linear, inputs, device) for device in ("vulkan", "cpu"))
    )


def test_a_frozen_linear_layer_does_not_keep_its_input():
    x = torch.ones(2, 4, device="vulkan", requires_grad=True)
    hidden = x + 1
    y = functional.linear(hidden, torch.ones(3, 4, device="vulkan"))
    hidden.zero_()
    assert torch.autograd.grad(y.sum(), x)[0].eq(3).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_rms_norm(dtype):
    inputs = torch.randn(3, 5, 24).to(dtype), torch.randn(24).to(dtype)
    check_gradients(lambda x, weight: functional.rms_norm(x, (24,), weight, 1e-5), *inputs)


@pytest.mark.parametrize(
    "activation",
    [
        *(functional.relu, functional.relu6, functional.silu, functional.gelu, functional.elu),
        *(functional.leaky_relu, functional.hardswish, functional.hardsigmoid, torch.tanh),
        *(torch.sigmoid, partial(functional.gelu, approximate="tanh")),
        lambda x: functional.selu(x * 1, inplace=True),
    ],
)
def test_the_gradient_of_an_activation_is_one_dispatch(activation):
    x = torch.arange(-8, 8, 0.25)
    check_gradients(activation, x)
    y = activation(x.vulkan().requires_grad_())
    with torch.no_grad():
        assert counted("dispatches_recorded", lambda: y.grad_fn(y.detach())) == 1


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN, partial(nn.RNN, nonlinearity="relu")])
@pytest.mark.parametrize("order", [1, 2])
def test_recurrent_layers_in_stretches(kind, order, monkeypatch):
    monkeypatch.setattr(_recurrent, "_MOST_GATES", 0)
    monkeypatch.setattr(_recurrent, "_FEWEST_STEPS", 3)
    layer = kind(5, 8, 2, batch_first=True, bidirectional=True)
    names = [name for name, _ in layer.named_parameters()]

    def function(x, state, *weights):
        state = (state, state.cos()) if kind is nn.LSTM else state
        output, last = torch.func.functional_call(
            layer, dict(zip(names, weights, strict=True)), (x, state)
        )
        return torch.cat([part.flatten() for part in (output, *last)])

    check_gradients(
        function, torch.randn(3, 7, 5), torch.randn(4, 3, 8), *layer.parameters(), order=order
    )


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("short", [0, 1 << 22])
def test_recurrent_layers_in_16_bits(kind, short, monkeypatch):
    monkeypatch.setattr(_recurrent, "_SHORT_STEP", short)
    layer = kind(16, 32).half()
    names = [name for name, _ in layer.named_parameters()]

    def function(x, *weights):
        return torch.func.functional_call(layer, dict(zip(names, weights, strict=True)), x)[0]

    check_gradients(function, torch.randn(6, 16, 16).half(), *layer.parameters())


def test_a_recurrent_layer_takes_few_dispatches_a_step():
    layer, x = nn.LSTM(8, 8).vulkan(), torch.randn(100, 4, 8, device="vulkan")
    assert counted("dispatches_recorded", lambda: layer(x)[0].sum().backward()) < 700


def tensors():
    return [
        torch.rand(3, 4) + 1,
        torch.rand(()) + 1,
        torch.rand(5, 7).t() + 1,
        torch.rand(0),
        torch.rand(9).half() + 1,
    ]


@pytest.mark.parametrize("way", ["eager", "compiled"])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: torch._foreach_add(a, b, alpha=0.3),
        lambda a, b: torch._foreach_sub(a, [1, 2.5, 3, 4, 5]),
        lambda a, b: torch._foreach_mul_(a, b[1]),
        lambda a, b: torch._foreach_addcdiv_(a, b, b, [0.5, 1, 2, 3, 4]),
        lambda a, b: torch._foreach_addcmul(a, a, b, 0.7),
        lambda a, b: torch._foreach_lerp_(a, b, 0.1),
        lambda a, b: [*torch._foreach_pow(a, b), *torch._foreach_maximum(a, 1.5)],
        lambda a, b: [*torch._foreach_norm(a), *torch._foreach_norm(b, 1)],
        lambda a, b: [torch._foreach_copy_(a, b), torch._foreach_zero_(b)][:0],
        lambda a, b: torch._foreach_neg_(a),
    ],
)
def test_lists(function, way):
    def flat(*x):
        return function(list(x[:5]), list(x[5:])) or []

    check(flat, *tensors(), *tensors(), way=way)


def test_a_tensor_of_factors():
    check(
        lambda a, b: torch._foreach_addcmul([a, b], [b, a], [b, b], torch.tensor([2, 0.3])),
        *torch.randn(2, 5),
    )


def test_lists_that_repeat_a_tensor_or_span_devices():
    check(lambda x: torch._foreach_mul_([x, x[:3], x], 2) and [], torch.arange(6.0))
    mixed = [torch.ones(2, device="vulkan"), torch.ones(2), torch.ones(2, device="vulkan")]
    sums = torch._foreach_add(mixed, [1, 2, 3])
    assert [(x.device.type, x[0].item()) for x in sums] == [
        ("vulkan", 2),
        ("cpu", 3),
        ("vulkan", 4),
    ]
    with pytest.raises(RuntimeError, match="size"):
        torch._foreach_add_(mixed[::2], [mixed[0], torch.ones(3, device="vulkan")])
    assert mixed[0].tolist() == [2, 2]


OPTIMIZERS = [
    partial(torch.optim.AdamW),
    partial(torch.optim.AdamW, fused=True),
    partial(torch.optim.Adam, fused=True, weight_decay=0.1, amsgrad=True, maximize=True),
    partial(torch.optim.SGD, momentum=0.9),
    partial(torch.optim.SGD, fused=True, momentum=0.9, nesterov=True, weight_decay=0.1),
    partial(torch.optim.Adagrad, fused=True, weight_decay=0.1, lr_decay=0.1),
]


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_optimizer_takes_few_dispatches(kind):
    theirs = nn.ParameterList(torch.randn(n, 3) for n in range(2, 62))
    ours = copy.deepcopy(theirs).vulkan()
    optimizers = [kind(parameters, lr=0.1) for parameters in (ours, theirs)]
    for _ in range(3):
        for own, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(other)
            own.grad = other.grad.vulkan()
        dispatches = counted("dispatches_recorded", optimizers[0].step)
        optimizers[1].step()
    assert_same([x.cpu() for x in ours], list(theirs))
    if "buffer addresses" in torch.vulkan.get_device_properties().features:
        assert dispatches <= 20

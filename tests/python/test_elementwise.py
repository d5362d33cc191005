"""Elementwise operators, element by element, at ordinary and at extreme arguments."""

import math

import pytest
import torch
import torch.nn.functional as F
from checks import check

import pumice

INF, NAN = math.inf, math.nan
EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 1e-20, -1e-20, INF, -INF, NAN]


@pytest.fixture(params=["", "minimal"], ids=["all", "minimal"])
def both_paths(request, monkeypatch):
    monkeypatch.setenv("PUMICE_CAPS", request.param)


def check_each(functions, *args, **tolerances):
    """The results are stacked, since a shader costs far more to compile than to run."""

    def together(*inputs):
        by_type = {}
        for function in functions.values():
            result = function(*inputs)
            by_type.setdefault(result.dtype, []).append(result)
        return [torch.stack(results) for results in by_type.values()]

    stacks = {stack.dtype: iter(stack) for stack in pumice.compile(together, args)(*args)}
    for name, function in functions.items():
        expected = function(*args)
        torch.testing.assert_close(
            next(stacks[expected.dtype]),
            expected,
            equal_nan=True,
            msg=lambda text, name=name: f"{name} of {args[0].dtype}: {text}",
            **(tolerances if expected.is_floating_point() else {}),
        )


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def of_every_size(largest_exponent, count=1000):
    return torch.randn(count) * 10 ** torch.empty(count).uniform_(-10, largest_exponent)


def all_pairs(values):
    return [grid.flatten() for grid in torch.meshgrid(values, values, indexing="ij")]


def random_integers(dtype, count):
    info = torch.iinfo(dtype)
    bits = torch.randint(info.min, info.max, (count,), dtype=dtype)
    return bits >> torch.randint(info.bits, (count,), dtype=dtype)


def test_elementary_functions_have_small_relative_errors():
    near_one = 1 + torch.randn(200) * 1e-3
    x = torch.cat([torch.tensor(EDGES), of_every_size(30), torch.linspace(-89, 89, 999), near_one])
    names = """exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh asinh acosh
        atanh sqrt rsqrt reciprocal"""
    # PyTorch's own sinh and cosh overflow early in float32.
    exact = {name: f(x.double()).float() for name, f in named(torch, names).items()}
    program = pumice.compile(lambda x: {n: f(x) for n, f in named(torch, names).items()}, (x,))
    torch.testing.assert_close(program(x), exact, rtol=6e-7, atol=2e-38, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_activations_at_extreme_arguments(dtype):
    x = torch.cat([torch.tensor(EDGES), torch.linspace(-100, 100, 401), torch.randn(96)]).to(dtype)
    functions = named(
        F,
        """relu relu6 leaky_relu hardtanh hardsigmoid silu elu celu selu softplus mish logsigmoid
        hardshrink softshrink tanh sigmoid""",
    ) | {
        "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
        # At infinity PyTorch's answer depends on which of its kernels runs.
        "gelu": lambda x: F.gelu(x.clamp(max=1e4)),
        "softplus_steep": lambda x: F.softplus(x, beta=3, threshold=0.5),
        "elu_scaled": lambda x: torch.ops.aten.elu(x, 0.5, 2.0, 3.0),
        "threshold": lambda x: F.threshold(x, 0.25, -7.0),
        "glu": lambda x: F.glu(torch.cat([x, -x])),
    }
    check_each(functions, x)


def test_powers():
    bases, exponents = all_pairs(torch.tensor([*EDGES, 10.0, 11.0, -11.0, 1e12]))
    bases = torch.cat([bases, torch.rand(500) * 20, 1 + torch.randn(500) * 1e-3])
    exponents = torch.cat([exponents, torch.randn(500) * 8, torch.randn(500) * 3000])
    fixed = {str(p): lambda x, _, p=p: x**p for p in (0, 1, 2, 3, 4, 0.5, -0.5, -1, -2, 1.7)}
    functions = fixed | {"pow": torch.pow, "of a number": lambda _, y: 10000**y}
    check_each(functions, bases, exponents, rtol=6e-7, atol=2e-38)


DIVISIONS = named(torch, "floor_divide remainder fmod") | {
    "trunc": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "floor": lambda a, b: torch.div(a, b, rounding_mode="floor"),
    "by a number": lambda a, _: a // 7 + a % 3,
}


def test_division_is_exact_at_multiples():
    divisors = torch.cat([torch.arange(1.0, 200), torch.randn(800)])
    multiples = divisors * torch.randint(-1000, 1000, divisors.shape)
    a, b = all_pairs(torch.tensor(EDGES[:10] + EDGES[12:]))
    a, b = torch.cat([a, multiples]), torch.cat([b, divisors])
    check_each(DIVISIONS | {"div": torch.div}, a, b, rtol=0, atol=0)


def test_a_fixed_zero_does_not_swallow_nan_and_infinity():
    functions = {
        "x / 0": lambda x: x / 0,
        "x / -0": lambda x: x / -0.0,
        "x // 0": lambda x: x // 0,
        "x % 0": lambda x: x % 0,
        "x * 0": lambda x: x * 0,
        "0 / x": lambda x: torch.zeros_like(x) / x,
        "x / zeros": lambda x: x / (torch.ones_like(x) - 1),
        "x / half zeros": lambda x: x / torch.zeros_like(x, dtype=torch.float16),
        "x - x": lambda x: x - x,
        "x / x": lambda x: x / x,
        "1 / zeros": lambda x: x + torch.zeros_like(x).reciprocal(),
        "rsqrt": lambda x: x + torch.zeros_like(x).rsqrt(),
        "log": lambda x: x + torch.zeros_like(x).log(),
    }
    check_each(functions, torch.tensor(EDGES))


def test_binary_functions_at_special_values():
    a, b = (torch.cat([x, torch.randn(99) * 5]) for x in all_pairs(torch.tensor(EDGES)))
    names = """atan2 hypot logaddexp xlogy copysign minimum maximum fmin fmax eq ne lt le gt ge
        not_equal less less_equal greater greater_equal subtract multiply divide
        isclose logical_and logical_or logical_xor"""
    unary = "sign signbit isnan isinf isposinf isneginf isfinite logical_not nan_to_num round frac"
    functions = named(torch, names) | {
        name: lambda a, _, f=f: f(a) for name, f in named(torch, unary).items()
    }
    functions["lerp"] = lambda a, b: torch.lerp(a.clamp(-9, 9), b.clamp(-9, 9), 0.7)
    functions["decimals"] = lambda a, _: a.round(decimals=2)
    check_each(functions, a, b)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.int64])
def test_integer_arithmetic_wraps_and_rounds_as_in_pytorch(dtype):
    a, b = random_integers(dtype, 400), random_integers(dtype, 400)
    b[b == 0] = 3
    functions = DIVISIONS | named(torch, "add sub mul minimum maximum lt bitwise_xor pow")
    functions |= {
        "left": lambda a, b: a << (b % 80 - 5),
        "right": lambda a, b: a >> (b % 80 - 5),
        "operators": lambda a, b: (a & b) | (~a ^ 5),
        "abs": lambda a, b: a.abs() + b.sign(),
        "true division": torch.div,
    }
    check_each(functions, a, b)


def test_integer_division_by_zero_is_an_error():
    a, b = torch.arange(1, 9), torch.arange(1, 9)
    program = pumice.compile(torch.remainder, (a, b))
    with pytest.raises(pumice.Error, match="divided by zero"):
        program(a, b - 3)
    assert program(a + 1, b).equal((a + 1) % b)


def test_float64_arithmetic():
    a, b = torch.randn(2, 200, dtype=torch.float64) * 100
    functions = DIVISIONS | named(torch, "add mul div copysign maximum")
    check_each(functions, a, b, rtol=1e-14, atol=1e-14)


def test_float64_elementary_functions():
    a, b = all_pairs(torch.tensor(EDGES, dtype=torch.float64))
    a = torch.cat([a, of_every_size(5).double()])
    b = torch.cat([b, torch.randn(1000, dtype=torch.float64) * 3])
    functions = {
        name: lambda a, _, f=f: f(a) for name, f in named(torch, "exp log sin cos").items()
    }
    check_each(functions | {"pow": torch.pow}, a, b, rtol=1e-13, atol=1e-300)


def test_float64_angles_of_any_size():
    angles = torch.randn(1000, dtype=torch.float64) * 2.0 ** torch.arange(15, 1015).double()
    nearest_to_a_right_angle = torch.tensor([6381956970095103 * 2.0**797], dtype=torch.float64)
    angles = torch.cat([angles, nearest_to_a_right_angle])
    check_each(named(torch, "sin cos"), angles, rtol=1e-13, atol=0)


def test_type_promotion_between_tensors_and_numbers():
    def mixed(flags, small, halves, scalar):
        return (
            flags + flags,
            flags * 2.5,
            small + scalar,
            small * halves,
            scalar - scalar * 3,
            2**small,
            torch.where(flags, small, 0.5),
            halves.clamp(min=scalar),
            torch.sin(small),
        )

    args = torch.rand(7) > 0.5, torch.arange(7).to(torch.int8), torch.randn(7).half()
    args = (*args, torch.tensor(0.3))
    torch.testing.assert_close(pumice.compile(mixed, args)(*args), mixed(*args))


def test_in_place_forms():
    def update(x, y):
        z = x.clone()
        z.pow_(y).floor_divide_(y).lerp_(x, 0.25).clamp_(max=50)
        flags = z > 1
        flags &= y > 1
        return z, flags

    args = torch.rand(40) * 3, torch.rand(40) + 0.5
    torch.testing.assert_close(pumice.compile(update, args)(*args), update(*args))


def test_zero_times_nan_or_infinity_is_nan(caps):
    check(lambda x: x * 0.0, torch.tensor([1.0, -2.0, torch.nan, torch.inf, -torch.inf]))

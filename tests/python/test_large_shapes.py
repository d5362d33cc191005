"""The rewrites that only large tensors get."""

import pytest
import torch
import torch.nn.functional as F
from checks import assert_same, check
from torch import nn

import pumice

# On any GPU these are too long for one workgroup.
LONG = 150_001


@pytest.mark.parametrize("shape", [(LONG,), (2, LONG), (LONG, 3), (40_000, 16)], ids=str)
def test_long_reductions_are_shared_out(caps, shape):
    axis = shape.index(max(shape))

    def reductions(x):
        exact = x.double() if x.device.type == "cpu" and not torch.compiler.is_exporting() else x
        sums = exact.sum(axis), exact.softmax(axis), *torch.var_mean(exact, axis)
        return [y.float() for y in sums], x.argmax(axis), (x > 4).any(axis)

    assert "first stage" in check(reductions, torch.randn(shape) + 0.5).describe()


@pytest.mark.parametrize("channels", [8, 20])
def test_norms_of_images_with_their_channels_last_take_one_pass(caps, channels):
    def norms(x):
        x = x.permute(0, 3, 1, 2)
        return F.silu(F.group_norm(x, 2)), F.batch_norm(x, None, None, training=True)

    x = torch.randn(2, 120, 131, channels) + 3
    program = pumice.compile(norms, (x,))
    assert_same(program(x), [y.float() for y in norms(x.double())])
    assert program.describe().count("first stage") == 2


@pytest.mark.parametrize("order", ["along", "across"])
def test_a_variance_in_one_pass_does_not_cancel(order):
    x = torch.randn(4, LONG) + torch.tensor([[0], [1e4], [0], [0]])
    x[2, 0], x[3, 0] = 1e4, torch.inf
    given, axis = (x, 1) if order == "along" else (x.T.contiguous(), 0)
    variance, mean = pumice.compile(lambda x: torch.var_mean(x, axis), (given,))(given)
    torch.testing.assert_close(
        variance.double(), x.double().var(1), rtol=1e-4, atol=0, equal_nan=True
    )
    torch.testing.assert_close(mean.double(), x.double().mean(1), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("order", ["along", "across"])
def test_long_sums_of_squared_distances_keep_their_infinities(order):
    x = torch.randn(6, LONG)
    x[0, 5], x[1, 5], x[2, 9] = torch.inf, -torch.inf, torch.nan
    x[3, ::3], x[3, 1::3] = torch.inf, -torch.inf
    x[4, 7] = 1e30
    given, axis = (x, 1) if order == "along" else (x.T.contiguous(), 0)

    def squares(x):
        centers = 1, x.amax(axis, keepdim=True), x.mean(axis, keepdim=True)
        return [(x - center).square().sum(axis) for center in centers]

    check(squares, given)


def test_a_long_reduction_that_gives_an_index_is_shared_out():
    program = check(lambda x: x.topk(1).values, torch.randn(LONG))
    assert program.describe().count("first stage") == 2


def test_long_reductions_of_a_dynamic_length():
    def statistics(x):
        return x.var(0), x.amax(0), F.layer_norm(x.T, x.shape[:1])

    length = torch.export.Dim("length", min=2, max=LONG)
    program = check(statistics, torch.randn(9, 2), dynamic_shapes=({0: length},))
    for size in (LONG, 70_003):
        x = torch.randn(size, 2)
        assert_same(program(x), [y.float() for y in statistics(x.double())])


@pytest.mark.parametrize(("ins", "groups"), [(3, 1), (16, 1), (26, 2)])
def test_a_large_convolution_gets_its_channels_last(ins, groups):
    layer = nn.Conv2d(ins, 64, 7, padding=3, groups=groups)
    side = int((2.1e8 / layer.weight.numel()) ** 0.5) + 1
    assert "(operand)" in check(layer, torch.randn(1, ins, side, side)).describe()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 2), (3, 2, 1)])
def test_a_transposed_convolution_to_few_channels(caps, dtype, stride, dilation, groups):
    layer = nn.ConvTranspose2d(60, 6, (3, 2), stride, 1, stride - 1, groups, dilation=dilation)
    x = torch.randn(2, 60, 9, 7)
    x[1, 4, 3, 3] = torch.inf
    assert "window" in check(layer.to(dtype), x.to(dtype)).describe()


def test_a_large_matmul_gets_an_odd_k_padded():
    program = check(torch.matmul, torch.randn(601, 603), torch.randn(603, 605))
    assert program.describe().count("(operand)") == 2


def test_work_is_not_repeated_by_each_tile():
    layer = nn.Linear(1024, 256)
    program = check(
        lambda a, b: F.linear(torch.cat([a, b.relu()], 1), layer.weight), *torch.randn(2, 800, 512)
    )
    assert "(operand)" in program.describe()


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.last = (
            nn.Conv2d(8, 16, 1),
            nn.Conv2d(8, 8, 3, padding=1),
            nn.Conv2d(24, 8, 3),
        )

    def forward(self, x):
        left = self.left(x).relu()
        return self.last(torch.cat([left, self.right(x)], 1)), left.sum((2, 3))


@pytest.mark.parametrize(("precision", "tolerance"), [("native", None), ("fp16", 2e-3)])
def test_producers_write_their_parts_of_a_cat(caps, precision, tolerance):
    program = check(Branches(), torch.randn(2, 8, 6, 5), precision=precision, tolerance=tolerance)
    assert program.stats.dispatches == 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bool], ids=str)
def test_many_parts_share_a_few_shaders(caps, dtype, tmp_path, monkeypatch):
    monkeypatch.setenv("PUMICE_CACHE_DIR", str(tmp_path))

    def joined(x):
        rows = x.unbind()
        return torch.stack([(row > 0).to(dtype) for row in rows], 1), torch.cat(rows + rows[:3])

    program = check(joined, torch.randn(100, 3))
    assert program.stats.shaders_compiled < 50
    assert program.stats.barriers < 4


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_many_parts_that_a_thin_matmul_has_a_share_in(caps):
    once, often = (nn.Linear(4, 4).half() for _ in range(2))

    def joined(x):
        return torch.cat([x, once(x), *[often(x), x] * 40])

    assert check(joined, torch.randn(2, 4).half()).stats.barriers < 8


def test_many_parts_of_any_kind():
    class Joined(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.token = nn.Linear(8, 8), nn.Parameter(torch.randn(1, 8))

        def forward(self, x):
            y = self.layer(x)
            fixed = torch.cat([self.token] * 70 + [self.token * 2])
            whole = torch.cat([x, y, y, x[:0], self.token, fixed, x.int(), self.layer(y)] * 9)
            return self.layer(whole), whole.index_fill(0, torch.tensor([1]), 5), y

    rows = torch.export.Dim("rows", min=1, max=9)
    model = Joined()
    program = check(model, torch.randn(3, 8), dynamic_shapes=({0: rows},))
    x = torch.randn(9, 8)
    assert_same(program(x), model(x))


@pytest.mark.parametrize("largest", [True, False])
def test_the_top_of_a_long_row(largest):
    x = torch.randn(3, 20_011)
    x[1, 7:20_008] = torch.nan
    x[2, 3:] = -torch.inf
    values, positions = pumice.compile(lambda x: x.topk(5, largest=largest), (x,))(x)
    assert_same(values, x.topk(5, largest=largest).values)
    assert_same(x.gather(1, positions), values)
    assert all(len(set(row)) == 5 for row in positions.tolist())


@pytest.mark.parametrize("size", [(1 << 18) + 1, 17_000_003])
def test_host_copies_go_in_pieces(size):
    x = torch.arange(size, dtype=torch.int32)
    program = check(lambda x: x.flip(0), x)
    assert torch.equal(torch.from_numpy(program(pumice.asarray(x)).numpy()), x.flip(0))

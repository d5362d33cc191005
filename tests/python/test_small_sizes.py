"""A dynamic size of 0 or 1 gives PyTorch's result, or an error where that has another form."""

import pytest
import torch
import torch.nn.functional as F
from cases import check_each, load_plain
from checks import assert_same
from torch import nn
from torch.export import Dim, export

import pumice
from bench.executorch_files import write_pte
from pumice import _core, _dynamo
from pumice._export import as_module

ROWS = {0: Dim("rows", min=0, max=8)}


def written_through_reshape(x):
    y = (x * 2).t()
    y.reshape(-1).add_(1)
    return y


@pytest.mark.parametrize(
    ("model", "size", "message"),
    [
        (lambda x: x.squeeze(0).softmax(0), 1, "rank of the result"),
        (lambda x: x[:, :1].squeeze(), 1, "rank of the result"),
        (lambda x: x.squeeze((0, 1)), 1, "rank of the result"),
        (lambda x: (x * 2).squeeze_(-2), 1, "rank of the result"),
        (lambda x: torch.squeeze_copy(x, 0), 1, "rank of the result"),
        (lambda x: x.view(x.shape[0], -1), 0, "-1 could be anything"),
        (written_through_reshape, 1, "not contiguous"),
        (nn.BatchNorm1d(3), 0, "empty batch"),
    ],
)
def test_a_size_that_changes_the_meaning_is_refused(model, size, message):
    program = load_plain(as_module(model), (torch.randn(4, 3),), (ROWS,))
    x = torch.randn(5, 3)
    assert_same(program(x), model(x))
    with pytest.raises(pumice.Error, match=message):
        program(torch.randn(size, 3))


def test_a_size_from_data_is_not_squeezed_in_silence():
    program = pumice.compile(lambda x: x.nonzero().squeeze(), (torch.ones(4),))
    assert program(torch.tensor([0.0, 1, 0, 1])).tolist() == [1, 3]
    assert program(torch.zeros(4)).shape == (0,)
    with pytest.raises(pumice.Error, match="rank of the result"):
        program(torch.tensor([0.0, 1, 0, 0]))


def test_sizes_of_0_and_1_that_keep_their_meaning():
    check_each(
        {"x": torch.randn(4, 3)},
        lambda x: (x.squeeze(0).reshape(-1), x.squeeze().sum(), x[:, :1].squeeze(1)),
        lambda x: (torch.cat([x, x * 2, torch.ones(1, 3)]), x.t().flatten(), x.view(-1, 3)),
        lambda x: (x.sum(0), x.mean(0), x.prod(0), x.var(0), x.logsumexp(0), x.norm(dim=0)),
        lambda x: (x.softmax(0), x.cumsum(0), x.sort(0)[0], x.roll(1, 0), x.flip(0)),
        lambda x: (x.t() @ x, x @ x.t(), (x > 0).all(0), x + x.sum(0), x[:, ::2]),
        then=[{"x": torch.randn(1, 3)}, {"x": torch.randn(0, 3)}],
        dynamic={"x": ROWS},
    )
    check_each(
        {"x": torch.randn(4, 3)},
        lambda x: F.interpolate(x[None], x.shape[0], mode="linear", align_corners=True),
        lambda x: F.interpolate(x.t()[None], 5, mode="linear", align_corners=True),
        then=[{"x": torch.randn(1, 3)}],
        dynamic={"x": ROWS},
    )


def test_a_size_of_1_is_not_taken_for_an_equal_one():
    x, y = torch.randn(2, 4, 3)
    program = pumice.compile(lambda x, y: x + y, (x, y), dynamic_shapes=({0: Dim.AUTO},) * 2)
    with pytest.raises(pumice.Error, match="has size"):
        program(x[:1], y)


@pytest.mark.parametrize(
    ("name", "argument", "good", "bad"),
    [("squeeze", 0, 3, 1), ("chunk", 3, 5, 4), ("chunk", 2, 2, 1), ("view", [3, -1], 6, 4)],
)
def test_graphs(name, argument, good, bad):
    graph = _core.Graph()
    given = graph.input("x", "float32", [graph.dimension(1, 8)])
    for result in graph.call(name, [given, argument], {}):
        graph.output(result)
    program, x = graph.compile({}), torch.randn(good)
    results = _core.run_in_place(program, [pumice.asarray(x)], [])
    assert_same([torch.from_numpy(one.numpy()) for one in results], getattr(x, name)(argument))
    with pytest.raises(pumice.Error, match=name):
        _core.run_in_place(program, [pumice.asarray(torch.randn(bad))], [])


def test_executorch_files(tmp_path):
    model = as_module(lambda x: x.squeeze(0).softmax(0))
    shapes = ({0: Dim("rows", min=1, max=8)},)
    path = write_pte(export(model, (torch.randn(4, 3),), dynamic_shapes=shapes), tmp_path / "m.pte")
    program, x = pumice.load(path), torch.randn(3, 3)
    assert_same(program(x), model(x))
    with pytest.raises(pumice.Error, match="rank of the result"):
        program(x[:1])


def test_torch_compile():
    def model(x):
        return x.squeeze(0).softmax(0) + 1

    compiled = torch.compile(model, backend=_dynamo.backend, dynamic=True)
    for rows in (4, 1, 0):
        x = torch.randn(rows, 3)
        assert_same(compiled(x), model(x))

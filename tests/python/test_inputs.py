"""Inputs that alias, are written to, or have other strides than the example."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from cases import load_plain
from checks import assert_same
from torch import nn
from torch.export import Dim

import pumice
from pumice._export import as_module, save_exported


def write_then_read(a, b):
    a.add_(1)
    return b * 2


@pytest.fixture(scope="module")
def writing():
    return pumice.compile(write_then_read, (torch.randn(3, 4), torch.randn(3, 4)))


def test_a_written_input_may_not_overlap_another(writing):
    x, long, on_device = torch.randn(3, 4), torch.randn(4, 4), pumice.asarray(torch.randn(3, 4))
    turned = torch.randn(4, 3).t()
    before = x.clone()
    for a, b in [
        (x, x),
        (x, x.numpy()),
        (x.numpy(), x.numpy()[::-1]),
        (long[1:], long[:3]),
        (turned, turned),
        (x, x[2, 3].expand(3, 4)),
        (on_device, on_device),
    ]:
        with pytest.raises(pumice.Error, match="writes to the input a, which shares memory with"):
            writing(a, b)
    assert torch.equal(x, before)


@pytest.mark.parametrize(
    "split",
    [
        lambda x: x.view(2, 3, 4).unbind(0),
        lambda x: x.view(3, 4, 2).unbind(2),
        lambda x: x.view(4, 2, 3).permute(1, 2, 0).unbind(0),
    ],
)
def test_inputs_may_be_parts_of_one_storage(writing, split):
    memory = torch.randn(24)
    expected, for_numpy = memory.clone(), memory.clone()
    result = write_then_read(*split(expected))
    assert_same([writing(*split(memory)), memory], [result, expected])
    writing(*(part.numpy() for part in split(for_numpy)))
    assert_same(for_numpy, expected)


def test_one_tensor_may_be_given_twice_if_no_read_follows_the_write(tmp_path):
    def model(a, b):
        return a.mul_(b) + 1

    x = torch.randn(5)
    program, expected = pumice.compile(model, (x, x)), x * x
    on_device = pumice.asarray(x)
    assert_same([program(x, x), x], [expected + 1, expected])
    program(on_device, on_device)
    assert_same(torch.from_numpy(on_device.numpy()), expected)

    # Functionalization moves the write to the end.
    exported = torch.export.export(as_module(write_then_read), (x, x.clone()))
    save_exported(exported.run_decompositions({}), tmp_path / "model.pt2")
    with pytest.raises(pumice.Error, match="shares memory"):
        pumice.load(tmp_path / "model.pt2")(x, x)


def test_what_cannot_be_written_is_refused_and_unchanged(writing):
    with torch.inference_mode():
        inference = torch.zeros(3, 4)
    leaf = torch.zeros(3, 4, requires_grad=True)
    for a, message in [
        (torch.zeros(4).expand(3, 4), "more than one element"),
        (torch.zeros(8).unfold(0, 4, 2), "more than one element"),
        (np.broadcast_to(np.zeros(4, "float32"), (3, 4)), "read-only"),
        (memoryview(bytes(48)).cast("f", (3, 4)), "must be a tensor or a NumPy array"),
        (inference, "inference tensor"),
        (leaf, "leaf Variable that requires grad"),
        (leaf[:], "leaf Variable that requires grad"),
    ]:
        with pytest.raises(pumice.Error, match=message):
            writing(a, torch.ones(3, 4))
        assert not np.asarray(a.detach() if torch.is_tensor(a) else a).any()


def test_autograd_sees_a_write(writing):
    weight, b = torch.randn(3, 4, requires_grad=True), torch.ones(3, 4)
    saved = torch.randn(3, 4)
    loss = (weight * saved).sum()
    writing(saved, b)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

    inner = weight * 2
    writing(inner, b)
    assert_same(inner, weight * 2 + 1)
    with pytest.raises(pumice.Error, match="programs have no gradients"):
        inner.sum().backward()

    expected = weight.detach() + 1
    with torch.no_grad():
        writing(weight, b)
    assert_same(weight, expected)


def test_a_model_may_write_to_a_leaf_where_autograd_is_off():
    def step(p, q, gradient):
        with torch.no_grad():
            p.sub_(gradient)
        q.detach().sub_(gradient)
        return gradient.sum()

    p, q, gradient = (torch.randn(3, requires_grad=i < 2) for i in range(3))
    program = pumice.compile(step, (p, q, gradient))
    expected = [p.detach() - gradient, q.detach() - gradient]
    program(p, q, gradient)
    assert_same([p, q], expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_flag_for_negation(dtype):
    a, b = (torch._neg_view(torch.randn(3, 4).to(dtype)) for _ in range(2))
    program, expected = pumice.compile(write_then_read, (a, b)), a + 1
    assert_same([program(a, b), a], [b * 2, expected])


def write_through(operator):
    def model(x):
        operator(x).add_(1)
        return x * 2

    return model


def write_through_a_result(x):
    y = x * 2
    flat = y.flatten()
    y.mul_(3)
    return flat


def layouts():
    memory = torch.randn(32)
    return {
        "dense": memory[:12].view(3, 4),
        "transposed": memory[:12].view(4, 3).t(),
        "shifted": memory[5:17].view(3, 4),
        "sliced": memory[:24].view(3, 8)[:, :4],
    }


@pytest.mark.parametrize(
    ("model", "example", "refused"),
    [
        (lambda x: x.as_strided((2, 2), (1, 3)) + 0, "dense", "transposed sliced"),
        (lambda x: x.as_strided((2, 2), (1, 3)) + 0, "transposed", "dense shifted sliced"),
        (lambda x: x[1:].as_strided((3,), (2,), 6) + 0, "dense", "transposed shifted sliced"),
        (lambda x: x.relu().as_strided((5,), (2,)), "dense", "transposed"),
        (lambda x: x.clone().resize_(5), "dense", "transposed"),
        (lambda x: x.contiguous().as_strided((5,), (2,)) + 0, "dense", ""),
        (lambda x: F.linear(x, torch.ones(2, 4)).as_strided((3,), (2,)), "dense", ""),
        (write_through(lambda x: x.reshape(-1)), "dense", "transposed sliced"),
        (write_through(lambda x: x.reshape(-1)), "transposed", "dense shifted sliced"),
        (write_through(lambda x: x.contiguous()), "dense", "transposed sliced"),
        (write_through(lambda x: x.reshape(3, 2, 2)), "dense", ""),
        (write_through_a_result, "dense", "transposed"),
        (lambda x: (x * 2).flatten().relu_(), "dense", ""),
        (lambda x: x + x.stride(0), "dense", "transposed sliced"),
        (lambda x: x + x.storage_offset(), "dense", "shifted"),
        (lambda x: x * 2 if x.is_contiguous() else x * 3, "dense", "transposed sliced"),
        (lambda x: (x if x.is_contiguous() else x.contiguous()) * 2, "dense", ""),
    ],
)
def test_other_strides_than_the_example(model, example, refused):
    program = pumice.compile(model, (layouts()[example],))
    for name in layouts():
        torch.manual_seed(1)
        x = layouts()[name]
        if name in refused:
            with pytest.raises(pumice.Error, match="has the strides"):
                program(x)
            continue
        torch.manual_seed(1)
        copy = layouts()[name]
        assert_same([program(x), x], [model(copy), copy])


def test_arrays_and_device_tensors_have_strides_too():
    model, x = as_module(lambda x: x.as_strided((5,), (2,)) + 0), layouts()["transposed"]
    program = load_plain(model, (x,))
    assert_same(torch.from_numpy(program(x.numpy())), model(x))
    for row_major in (x.contiguous().numpy(), pumice.asarray(x)):
        with pytest.raises(pumice.Error, match=r"\[4, 1\], but .* \[1, 3\].*as_strided"):
            program(row_major)


def test_an_example_with_gaps_and_dynamic_sizes():
    model = write_through(lambda x: x.reshape(-1))
    program = pumice.compile(model, (layouts()["sliced"],), dynamic_shapes=({0: Dim.AUTO},))
    x = torch.randn(5, 8)[:, :4]
    assert_same(program(x), model(x))
    with pytest.raises(pumice.Error, match="has the strides"):
        program(x.contiguous())


def test_a_write_through_a_view_of_a_dynamic_result():
    def model(x):
        y = F.avg_pool1d(x, 2) + 1
        y.flatten().mul_(2)
        return y

    program = pumice.compile(model, (torch.randn(3, 8),), dynamic_shapes=({1: Dim.AUTO},))
    x = torch.randn(3, 11)
    assert_same(program(x), model(x))


def test_weights_keep_their_strides():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("turned", torch.randn(4, 3).t())
            self.register_buffer("shifted", torch.randn(20)[5:17].view(3, 4))

        def forward(self, x):
            self.turned.reshape(-1).add_(1)
            self.shifted.reshape(-1).add_(1)
            return x + self.turned.as_strided((3,), (2,)) + self.shifted.as_strided((3,), (2,), 7)

    model, x = Model(), torch.randn(3)
    program = pumice.compile(model, (x,))
    for _ in range(2):
        assert_same(program(x), model(x))


def test_outputs_that_alias_have_the_last_values_and_memory_of_their_own():
    def model(x):
        row, y = x[0], x * 2
        x.add_(1)
        return row, x, y, y.t().mul_(3)

    x = torch.randn(2, 3)
    copy = x.clone()
    results = pumice.compile(model, (x,))(x)
    assert_same(results, model(copy))
    assert len({one.data_ptr() for one in (x, *results)}) == 5

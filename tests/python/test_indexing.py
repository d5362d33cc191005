"""Reads and writes at positions from data."""

import pytest
import torch
import torch.nn.functional as F
from cases import check_each, load_plain, sample
from checks import assert_same, check

import pumice

aten = torch.ops.aten


def assigned(x, index, values):
    x = x.clone()
    x[index] = values
    return x


def test_reads():
    check_each(
        {
            "x": torch.randn(4, 5, 6),
            "i": torch.tensor([[3, -1, 0], [-4, 2, 2]]),
            "j": torch.tensor([2, 0, 3], dtype=torch.int32),
            "g": torch.randint(5, (3, 7, 2)),
        },
        lambda x, i, j: (x[i], x[:, i, j], x[i, :, j], x[..., i], x[j, j, i]),
        lambda x, j: (x.index_select(-1, j), x.index_select(0, j[0]), x.index_select(1, j[:0])),
        lambda x, g: (x.gather(1, g), x[0, 0, 0].gather(0, g[0, 0, 0] * 0)),
        lambda x, i, g: (x.take(i * 29), x.take_along_dim(g[:1, :, :1], 1), x.take_along_dim(g)),
        lambda g: F.one_hot(g, 6),
        lambda x, j: x[:3].repeat_interleave(j, 0, output_size=5),
    )


def test_writes():
    check_each(
        {
            "x": torch.randn(4, 5, 6),
            "y": torch.randn(4, 3, 6),
            "j": torch.tensor([2, 0, 3]),
            "p": torch.rand(3, 5, 6).argsort(1)[:, :2].contiguous(),
            "m": torch.arange(20).view(4, 5) % 7 == 1,
        },
        lambda x, y, j: (x.index_copy(1, j, y), x.index_add(1, j.clamp(max=2), y, alpha=-2)),
        lambda x, y, j: (x.index_fill(2, j - 3, 7), x.index_fill(0, j, y[0, 0, 0])),
        lambda x, y, j: x.index_reduce(1, j.clamp(max=2), y, "amax", include_self=False),
        lambda x, y, p: (x.scatter(1, p, y), x.scatter(1, p, 2.5), x.scatter(0, p[:0], y)),
        lambda x, p: x.scatter(1, p.clamp(max=2), 2.5, reduce="multiply"),
        lambda x, y, j: assigned(x, (slice(None), j - 4), y),
        lambda x, y, j: assigned(x, (j, slice(None), j), y[0, 0, :5]),
        lambda x, y, j: x.index_put((j.clamp(max=2), j.clamp(max=2)), y[0], accumulate=True),
        lambda x, y, m: (assigned(x, m, 3.0), assigned(x, m, y[0]), assigned(x, m, y[0, 0])),
        lambda x, y, m: x.index_put((m,), y[1], accumulate=True),
        lambda x, y, m: x.masked_scatter(m[..., None], y),
        lambda x, y, j: x.put(j * -7, y[0, 0, :3]),
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64, torch.int8])
def test_scatter_reduce(dtype):
    check_each(
        {"x": sample(dtype, 5, 3), "y": sample(dtype, 4, 3), "i": torch.randint(4, (4, 3))},
        *[
            lambda x, y, i, how=how, own=own: x.scatter_reduce(0, i, y, how, include_self=own)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for own in (False, True)
        ],
    )


def test_sums_of_int64_carry_between_words(caps):
    x, values = torch.randint(-(2**40), 2**40, (7,)), torch.randint(-(2**40), 2**40, (3000,))
    check(lambda x, i, v: x.scatter_add(0, i, v), x, torch.randint(7, (3000,)), values)


def test_embedding_bags_and_gradients():
    def bag(w, i, o, **options):
        return F.embedding_bag(i, w, o, **options)

    check_each(
        {
            "w": torch.randn(6, 5),
            "i": torch.tensor([1, 5, 1, 0, 5, 3, 2]),
            "o": torch.tensor([0, 2, 2, 6, 7]),
            "g": torch.randn(7, 5),
        },
        lambda w, i, o, g: bag(w, i, o, mode="sum", per_sample_weights=g[:, 0]),
        lambda w, i, o: bag(w, i, o, mode="mean", padding_idx=-1, include_last_offset=True),
        lambda w, i, o: bag(w, i, o, mode="max", padding_idx=1),
        lambda w, i, o: aten._embedding_bag(w, i, o[:4], mode=2),
        lambda w, i: aten.embedding_renorm(w, i, 1.7, 3.0),
        lambda g, i: aten.embedding_dense_backward(g, i, 8, 3, False),
        lambda g, i: aten.embedding_dense_backward(g, i, 6, -1, True),
    )


BAD_INDEX = {
    "embedding": lambda x, i: F.embedding(i, x),
    "index": lambda x, i: x[i],
    "gather": lambda x, i: x.gather(0, i[:, None]),
    "index_put": lambda x, i: x.index_put((i,), x[:2]),
    "scatter_add": lambda x, i: x.scatter_add(0, i[:, None], x),
    "embedding_bag": lambda x, i: F.embedding_bag(i, x, i.new_zeros(1)),
    "matmul": lambda x, i: x[i] @ x.t(),
}


@pytest.mark.parametrize("name", BAD_INDEX)
def test_a_bad_index_raises_and_the_program_stays_usable(name):
    x, good = torch.randn(5, 4), torch.tensor([4, 1])
    program = check(BAD_INDEX[name], x, good)
    # The last would be in range if it were cut to 32 bits.
    for bad in (5, -6, 2**31 - 1, 2**32 + 1):
        with pytest.raises(pumice.Error, match="out of range"):
            program(x, torch.tensor([0, bad]))
        assert_same(program(x, good), BAD_INDEX[name](x, good))


def test_a_bad_index_on_the_device_raises_when_its_result_is_read():
    x, good, bad = torch.randn(5, 4), torch.tensor([4, 1]), torch.tensor([9, 1])
    program = check(lambda x, i: x[i], x, good)
    before, failed, after = [
        program(pumice.asarray(x), pumice.asarray(i)) for i in (good, bad, good)
    ]
    assert_same(torch.from_numpy(after.numpy()), x[good])
    with pytest.raises(pumice.Error, match=r"aten\.index.*out of range"):
        failed.numpy()
    assert_same(torch.from_numpy(before.numpy()), x[good])
    pumice.synchronize()

    program(pumice.asarray(x), pumice.asarray(bad))
    with pytest.raises(pumice.Error, match="out of range"):
        pumice.synchronize()
    pumice.synchronize()
    assert_same(program(x, good), x[good])


def test_a_bad_index_among_the_weights_raises():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Buffer(torch.randn(3))
            self.index = torch.nn.Buffer(torch.tensor([0, 3]))

        def forward(self, x):
            return x + self.table[self.index]

    with pytest.raises(pumice.Error, match="out of range"):
        load_plain(Model(), (torch.randn(2),))(torch.randn(2))


def test_counts_that_do_not_match_raise():
    x, mask = torch.randn(4), torch.tensor([True, False, True, False])
    for model in (lambda x, m: assigned(x, m, x[:2]), lambda x, m: x.masked_scatter(m, x[:2])):
        with pytest.raises(pumice.Error):
            check(model, x, mask)(x, torch.ones(4, dtype=torch.bool))


def test_a_length_below_its_bound():
    table = torch.nn.Embedding(50, 6)
    length = torch.export.Dim("length", max=256)
    program = check(table, torch.randint(50, (1, 9)), dynamic_shapes=({1: length},))
    for tokens in (7, 256, 7):
        ids = torch.randint(50, (1, tokens))
        assert_same(program(ids), table(ids))


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.rows = torch.nn.Buffer(torch.randn(6, 3), persistent=False)
        self.calls = torch.nn.Buffer(torch.tensor(0))
        self.scale = torch.nn.Buffer(torch.randn(3))

    def forward(self, x, position):
        old = self.rows[position]
        self.rows.index_copy_(0, position, x * self.scale)
        self.rows[0].add_(self.rows[5])
        self.calls += 1
        return old, self.rows.sum(0) * self.calls


@pytest.mark.parametrize("functional", [False, True])
def test_buffers_persist_between_calls(functional, tmp_path):
    model = Cache()
    exported = torch.export.export(model, (torch.randn(2, 3), torch.tensor([0, 1])))
    torch.export.save(
        exported.run_decompositions({}) if functional else exported, tmp_path / "m.pt2"
    )
    program = pumice.load(tmp_path / "m.pt2")
    for positions in ([1, 5], [5, 2], [0, 1]):
        args = torch.randn(2, 3), torch.tensor(positions)
        assert_same(program(*args), model(*args))
        with pytest.raises(pumice.Error):
            program(torch.randn(3, 3), args[1])

"""State that is written in place, and masks that end the keys early."""

import copy

import pytest
import torch
from checks import assert_same, check
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attention

import pumice

LENGTH = 300


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("keys", torch.randn(1, 2, LENGTH, 16))
        self.register_buffer("values", torch.randn(1, 2, LENGTH, 16))

    def forward(self, x, position):
        self.keys.index_copy_(2, position, x * 2)
        self.values[:, :, position] = x + 1
        return attention(x, self.keys, self.values, torch.arange(LENGTH) <= position[:, None])


class ReadsTheOld(Cached):
    def forward(self, x, position):
        old = self.keys[:, :, position] * 3
        return super().forward(x, position) + old


class ReadsTheNew(Cached):
    def forward(self, x, position):
        return super().forward(x, position) + self.values[:, :, position]


class WritesTwice(Cached):
    def forward(self, x, position):
        self.keys[:, :, :3] = x
        return super().forward(x, position)


@pytest.mark.parametrize("kind", [Cached, ReadsTheOld, ReadsTheNew, WritesTwice])
def test_a_cache_keeps_what_is_written(kind):
    model = kind()
    example = (torch.randn(1, 2, 1, 16), torch.tensor([0]))
    program = pumice.compile(copy.deepcopy(model), example)
    for position in (0, 1, 200, 1, 299):
        arguments = (torch.randn(1, 2, 1, 16), torch.tensor([position]))
        assert_same(program(*arguments), model(*arguments))
    if kind is not ReadsTheOld:
        assert program.stats.arena_bytes < model.keys.nbytes / 4


def test_a_write_out_of_range_is_an_error_and_changes_nothing():
    model, x = Cached(), torch.randn(1, 2, 1, 16)
    program = pumice.compile(copy.deepcopy(model), (x, torch.tensor([0])))
    with pytest.raises(pumice.Error, match="out of range"):
        program(x, torch.tensor([LENGTH]))
    assert_same(
        program(x + 1, torch.tensor([LENGTH - 2])), model(x + 1, torch.tensor([LENGTH - 2]))
    )


@pytest.mark.parametrize("hidden", [-torch.inf, torch.finfo(torch.float32).min])
def test_rows_that_are_all_masked_see_no_limit(hidden):
    def model(query, keys, last):
        positions = torch.arange(LENGTH)
        mask = torch.where((positions <= last) & (positions > 5), 0.0, hidden)
        return attention(query, keys, keys + 1, mask[None])

    query, keys = torch.randn(1, 2, 1, 16), torch.randn(1, 2, LENGTH, 16)
    program = check(model, query, keys, torch.tensor(20))
    for last in (-1, 3, 299, 1000):
        assert_same(
            program(query, keys, torch.tensor(last)), model(query, keys, torch.tensor(last))
        )


def test_keys_beyond_the_limit_are_never_read():
    def model(query, keys, last):
        return attention(query, keys, keys, (torch.arange(1024) <= last)[None])

    query, keys, last = torch.randn(1, 2, 20, 16), torch.randn(1, 2, 1024, 16), torch.tensor(70)
    expected = model(query, keys, last)
    keys[:, :, 71:] = torch.nan
    assert_same(pumice.compile(model, (query, keys, last))(query, keys, last), expected)

import pytest
import torch
from cases import load_plain
from checks import assert_same, check
from torch import nn

import pumice

NETWORKS = {
    "lstm": lambda: nn.LSTM(5, 6, 2, batch_first=True, bidirectional=True, dropout=0.5),
    "projected": lambda: nn.LSTM(5, 6, proj_size=3, bias=False),
    "gru": lambda: nn.GRU(5, 7, 2, bidirectional=True),
    "tanh": lambda: nn.RNN(5, 4),
    "relu": lambda: nn.RNN(5, 4, nonlinearity="relu", bias=False),
    "lstm_cell": lambda: nn.LSTMCell(5, 6),
    "gru_cell": lambda: nn.GRUCell(5, 6),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_goes_on_from_its_state(name):
    model = NETWORKS[name]().eval()
    shape = (2, 5) if name.endswith("cell") else (3, 4, 5)
    with torch.no_grad():
        state = model(torch.randn(shape))
        args = torch.randn(shape), state if name.endswith("cell") else state[1]
        assert_same(load_plain(model, args)(*args), model(*args))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["lstm", "projected", "gru", "tanh"])
def test_one_program_takes_any_length_and_batch(caps, name):
    model = NETWORKS[name]().eval()
    sizes = {0: torch.export.Dim("a", min=1, max=300), 1: torch.export.Dim("b", min=1, max=300)}
    program = check(model, torch.randn(3, 4, 5), dynamic_shapes=(sizes,))
    for shape in ((1, 1, 5), (70, 2, 5), (2, 70, 5)):
        x = torch.randn(shape)
        assert_same(program(x), model(x))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(("batch", "each_step"), [(1, 1), (12, 2)])
def test_a_plan_does_not_grow_with_the_length(batch, each_step):
    model = nn.LSTM(8, 72).eval()
    short, long = (check(model, torch.randn(steps, batch, 8)) for steps in (5, 1000))
    assert long.stats.dispatches == short.stats.dispatches
    assert long.describe().count("1000 times") == each_step


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [({"precision": "fp16"}, 4e-3), ({"weights": "int8"}, 3e-2), ({"storage": "texture"}, None)],
    ids=str,
)
def test_a_network_between_other_layers(options, tolerance):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = nn.Embedding(20, 64), nn.Linear(128, 5)
            self.layers = nn.LSTM(64, 64, 2, batch_first=True, bidirectional=True)

        def forward(self, tokens):
            # Export must take this operator apart, and leave the network whole.
            return torch.nn.functional.soft_margin_loss(
                y := self.head(self.layers(self.embedding(tokens))[0]),
                y.detach() + 1,
                reduction="none",
            )

    check(Tagger(), torch.randint(20, (2, 9)), tolerance=tolerance, **options)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_profile_adds_up_the_steps():
    x = torch.randn(7, 12, 8)
    profile = pumice.compile(nn.GRU(8, 16), (x,)).profile(x)
    assert sum(one.flops for one in profile) == 2 * 7 * 12 * 48 * (8 + 16)

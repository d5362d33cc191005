import pytest
import torch
from cases import load_plain
from checks import assert_same
from torch import nn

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

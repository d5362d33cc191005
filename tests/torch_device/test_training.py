"""Autograd, optimizers and torch.compile."""

import copy
import gc

import pytest
import torch
from checks import WHOLE_MODEL, assert_same
from torch import nn
from torch.nn import functional

import pumice


class Gpt(nn.Module):
    def __init__(self, size=50, width=32):
        super().__init__()
        self.tokens, self.places = nn.Embedding(size, width), nn.Embedding(16, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.mix, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 64), nn.GELU(), nn.Linear(64, width))

    def forward(self, ids):
        x = self.tokens(ids) + self.places(torch.arange(ids.shape[1], device=ids.device))
        heads = self.mix(self.norms[0](x)).unflatten(2, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).flatten(2))
        x = x + self.mlp(self.norms[1](x))
        logits = self.norms[2](x) @ self.tokens.weight.T * 0.2
        return functional.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())


class Cnn(nn.Sequential):
    def __init__(self):
        super().__init__(
            *(nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(8, 16, 3, padding=1), nn.ReLU(), nn.AvgPool2d(2)),
            *(nn.Flatten(), nn.Linear(64, 10)),
        )


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def compiled(model, **settings):
    return torch.compile(model, backend="pumice", fullgraph=True, **settings)


def losses(model, device, prepare=lambda model: model):
    model = copy.deepcopy(model).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    run, found = prepare(model), []
    ids = torch.randint(50, (4, 12), generator=torch.Generator().manual_seed(0))
    for step in range(20):
        optimizer.zero_grad()
        loss = run(ids.roll(step, 1).to(device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        found.append(loss.item())
    return found


@pytest.mark.filterwarnings("error:a graph runs")
@pytest.mark.parametrize(
    ("device", "compiles"), [("vulkan", False), ("vulkan", True), ("cpu", True)]
)
def test_a_small_gpt_follows_the_cpu(device, compiles):
    model = Gpt()
    expected = losses(model, "cpu")
    assert expected[-1] < 0.7 * expected[0]
    actual = losses(model, device, compiled) if compiles else losses(model, device)
    assert actual == pytest.approx(expected, abs=WHOLE_MODEL * expected[0])


@pytest.mark.filterwarnings("error:a graph runs")
@pytest.mark.parametrize("compiles", [False, True])
def test_gradients_and_statistics_of_a_cnn(compiles):
    model, x = Cnn(), torch.randn(4, 1, 8, 8)
    moved = copy.deepcopy(model).vulkan()
    model(x).square().sum().backward()
    (compiled(moved) if compiles else moved)(x.vulkan()).square().sum().backward()
    for name, weight in moved.named_parameters():
        torch.testing.assert_close(
            weight.grad.cpu(), model.get_parameter(name).grad, atol=2e-5, rtol=1e-4
        )
    assert_same([buffer.cpu() for buffer in moved.buffers()], list(model.buffers()))


def test_a_cnn_learns_digits():
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    order = torch.randperm(len(digits.target))
    images = (torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16).vulkan()
    labels = torch.tensor(digits.target)[order].vulkan()
    model = Cnn().vulkan()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(6):
        for batch in torch.randperm(1440, device="vulkan").split(48):
            optimizer.zero_grad()
            functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
    assert (model.eval()(images[1440:]).argmax(1) == labels[1440:]).float().mean().item() > 0.95


def test_memory_stays_flat():
    model, x = nn.Linear(8, 8).vulkan(), torch.randn(4, 8, device="vulkan")
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)
    held = []
    for step in range(1, 1001):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        if step in (100, 1000):
            gc.collect()
            torch.vulkan.synchronize()
            held.append((torch.vulkan.memory_allocated(), torch.vulkan.memory_reserved()))
    assert held[0] == held[1]


def test_the_gradient_scaler_skips_steps_that_overflow():
    weight = nn.Parameter(torch.ones(2, 2, device="vulkan"))
    optimizer = torch.optim.SGD([weight], 0.25)
    scaler = torch.amp.GradScaler("vulkan", init_scale=2.0**16)
    for expected in (1.0, 0.75):
        optimizer.zero_grad()
        with torch.autocast("vulkan"):
            loss = (weight @ torch.eye(2, device="vulkan")).sum()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (weight.flatten().tolist(), scaler.get_scale()) == ([expected] * 4, 2.0**15)


@pytest.mark.filterwarnings("error:a graph runs")
def test_sizes_that_vary_share_one_program(monkeypatch):
    from pumice import _fx

    made = []
    original = _fx.Translation.compile
    monkeypatch.setattr(_fx.Translation, "compile", lambda *args: made.append(1) or original(*args))
    model = Gpt()
    moved = copy.deepcopy(model).vulkan()
    run = compiled(moved, dynamic=True)
    for shape in ((3, 7), (4, 6), (3, 8)):
        ids = torch.randint(50, shape)
        for loss in (model(ids), run(ids.vulkan())):
            loss.backward()
        assert_same(moved.mix.weight.grad.cpu(), model.mix.weight.grad, WHOLE_MODEL)
    assert len(made) == 2


def test_a_model_on_vulkan_never_goes_through_the_host(monkeypatch):
    model, ids = Gpt().vulkan(), torch.randint(50, (4, 12), device="vulkan")
    run = compiled(model)
    with monkeypatch.context() as patch:
        for name in ("read_bytes", "write_bytes", "upload"):
            patch.delattr(pumice._core, name)
        loss = run(ids)
        loss.backward()
    assert_same(loss.cpu(), model(ids).cpu())


@torch.no_grad()
def test_a_model_on_the_cpu_never_uses_a_stale_weight():
    model, x = nn.Linear(4, 3), torch.randn(2, 4)
    run = compiled(model, options={"precision": "native"})
    for _ in range(3):
        assert_same(run(x), model(x))
        model.weight.data.numpy()[0] += 1


@pytest.mark.parametrize("device", ["vulkan", "cpu"])
def test_compiled_outputs_alias_and_inputs_change_as_in_eager(device):
    def function(x):
        x.add_(1)
        y = (x * 2).T
        return x[1], y, y[1:], x.T + 1

    x = torch.randn(3, 4)
    moved = x.to(device, copy=True)
    actual, expected = compiled(function)(moved), function(x)
    for outputs in (actual, expected):
        outputs[0].zero_()
        outputs[2].fill_(5)
    assert [y.stride() for y in actual] == [y.stride() for y in expected]
    assert_same([y.cpu() for y in (moved, *actual)], [x, *expected])


def test_compiled_dropout_follows_the_seed():
    run, x = compiled(nn.Dropout()), torch.ones(64, device="vulkan")
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert torch.equal(run(x), first)
    assert not torch.equal(first, second)


def test_a_graph_with_an_unknown_operator_runs_eagerly(monkeypatch):
    monkeypatch.delenv("PUMICE_STRICT")
    x = torch.randn(3, 3)
    with pytest.warns(UserWarning, match="matrix_exp|a graph runs"):
        actual = compiled(lambda x: (x + 1).matrix_exp())(x.vulkan())
    assert_same(actual.cpu(), (x + 1).matrix_exp())


def test_transforms_and_inference_mode_see_through_whole_operators():
    layer, x = nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(3)), torch.randn(2, 4)
    moved = copy.deepcopy(layer).vulkan()
    with torch.no_grad():
        expected = torch.func.jvp(layer, (x,), (x * 2,))
        assert_same(
            [y.cpu() for y in torch.func.jvp(moved, (x.vulkan(),), (x.vulkan() * 2,))],
            expected,
            WHOLE_MODEL,
        )
    with torch.inference_mode():
        assert_same(moved(x.vulkan()).cpu(), expected[0])


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_recurrent_layers(kind, bias):
    model, x = kind(4, 4, bias=bias), torch.randn(3, 2, 4)
    moved = copy.deepcopy(model).vulkan()
    for one, given in ((model, x), (moved, x.vulkan())):
        one(given)[0].square().sum().backward()
    assert_same([w.grad.cpu() for w in moved.parameters()], [w.grad for w in model.parameters()])


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_recurrent_cells_compile_and_have_second_derivatives(kind):
    def gradients(cell, run, x, twice):
        loss = torch.utils._pytree.tree_leaves(run(x))[-1].square().sum()
        found = torch.autograd.grad(loss, list(cell.parameters()), create_graph=twice)
        if twice:
            found = torch.autograd.grad(found[0].square().sum(), list(cell.parameters()))
        return [one.cpu() for one in found]

    cell, x = kind(3, 4), torch.randn(2, 3)
    moved = copy.deepcopy(cell).vulkan()
    for run, twice in ((moved, True), (compiled(moved), False)):
        assert_same(gradients(moved, run, x.vulkan(), twice), gradients(cell, cell, x, twice))


@pytest.mark.parametrize("kind", [torch.optim.Adam, torch.optim.AdamW])
@pytest.mark.parametrize("extras", [False, True])
def test_fused_optimizers(kind, extras):
    start, found = torch.randn(5), []
    for device in ("cpu", "vulkan"):
        weight = nn.Parameter(start.to(device, copy=True))
        optimizer = kind(
            [weight], 0.1, weight_decay=0.1, amsgrad=extras, maximize=extras, fused=True
        )
        for _ in range(3):
            optimizer.zero_grad()
            weight.square().sum().backward()
            optimizer.step()
        found.append(weight.detach().cpu())
    assert_same(*found)


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.LSTM, nn.GRU])
def test_recurrent_layers_have_forward_derivatives(kind):
    model, x, tangent = kind(3, 4), torch.randn(2, 3), torch.randn(2, 3)
    moved = copy.deepcopy(model).vulkan()
    # The CPU's own LSTM has no forward derivative, so this takes two backward ones.
    expected = torch.autograd.functional.jvp(lambda x: model(x)[0], x, tangent)
    actual = torch.func.jvp(lambda x: moved(x)[0], (x.vulkan(),), (tangent.vulkan(),))
    assert_same([y.cpu() for y in actual], expected, WHOLE_MODEL)

"""What scripts take from torch.cuda, and the device beside programs."""

import json

import pytest
import torch
from checks import assert_same
from torch import nn, vulkan

import pumice


def work(x, times=1):
    for _ in range(times):
        x = (x @ x).tanh()
    return x


@pytest.mark.parametrize("kind", [vulkan.Event, torch.Event])
def test_events_time_and_wait(kind):
    start, middle, end = (kind(enable_timing=True) for _ in range(3))
    x = torch.randn(128, 128, device="vulkan")
    start.record()
    work(x)
    middle.record()
    work(x, 3)
    end.record()
    end.synchronize()
    assert start.query()
    assert end.query()
    parts = start.elapsed_time(middle), middle.elapsed_time(end)
    assert min(parts) > 0
    assert start.elapsed_time(end) == pytest.approx(sum(parts))
    with pytest.raises(ValueError, match="recorded"):
        start.elapsed_time(kind(enable_timing=True))


def test_streams_order_their_work():
    side, usual = vulkan.Stream(), vulkan.current_stream()
    x = torch.ones(4, device="vulkan")
    side.wait_stream(usual)
    with vulkan.stream(side):
        assert vulkan.current_stream() == torch.accelerator.current_stream() == side
        y = x * 2
    assert vulkan.current_stream() == vulkan.default_stream() != side
    usual.wait_event(side.record_event())
    y.record_stream(usual)
    side.synchronize()
    assert side.query()
    assert y.tolist() == [2] * 4


def test_memory_figures_agree():
    vulkan.empty_cache()
    vulkan.reset_peak_memory_stats()
    before = vulkan.memory_allocated()
    x = torch.empty(1 << 20, device="vulkan")
    del x
    stats = torch.accelerator.memory_stats()
    assert stats["allocated_bytes.all.current"] == before
    assert stats["allocated_bytes.all.peak"] == vulkan.max_memory_allocated() == before + (4 << 20)
    assert vulkan.max_memory_reserved() >= vulkan.memory_reserved() >= before + (4 << 20)
    free, total = vulkan.mem_get_info()
    assert 0 < free < total == vulkan.get_device_properties(0).total_memory
    assert f"{vulkan.max_memory_allocated() / 2**20:,.1f} MiB" in vulkan.memory_summary()


def test_a_share_of_the_memory_is_a_limit():
    vulkan.empty_cache()
    total = vulkan.mem_get_info()[1]
    vulkan.set_per_process_memory_fraction((vulkan.memory_reserved() + (64 << 20)) / total)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            torch.zeros(100 << 20, dtype=torch.uint8, device="vulkan")
    finally:
        vulkan.set_per_process_memory_fraction(1.0)
    assert torch.ones(100 << 20, dtype=torch.uint8, device="vulkan")[-1] == 1


def test_the_accelerator_agrees():
    accelerator = torch.accelerator
    assert accelerator.current_accelerator().type == "vulkan"
    assert accelerator.device_count() == vulkan.device_count()
    assert accelerator.current_device_index() == vulkan.current_device() == 0
    assert accelerator.get_memory_info()[1] == vulkan.mem_get_info()[1]
    assert torch.get_device_module() is vulkan
    with pytest.raises(pumice.Error, match="there is no vulkan:9"):
        torch.ones(1, device="vulkan:9")


def test_the_profiler_has_gpu_time_by_operator(tmp_path):
    x = torch.randn(128, 128, device="vulkan")
    work(x)
    with torch.profiler.profile() as profile, torch.profiler.record_function("step"):
        work(x, 2)
    rows = {row.key: row for row in profile.key_averages()}
    own = [rows[name].self_device_time_total for name in ("aten::mm", "aten::tanh")]
    assert min(own) > 0
    assert rows["step"].device_time_total == pytest.approx(sum(own))
    assert "vulkan aten::mm" in profile.key_averages().table(sort_by="self_device_time_total")
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["name"] for event in events if event.get("cat") == "kernel"]
    assert names == ["vulkan aten::mm", "vulkan aten::tanh"] * 2


def small_model():
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.LayerNorm(16), nn.Linear(16, 3))


@pytest.mark.parametrize("mode", [None, "reduce-overhead", "max-autotune"])
def test_compile_needs_no_back_end(mode):
    model, x = small_model(), torch.randn(5, 8)
    expected = model(x)
    model, x = model.vulkan(), x.vulkan()
    torch.compiler.reset()
    fast = torch.compile(model, mode=mode, fullgraph=True)
    assert_same(fast(x).cpu(), expected)
    fast(x).sum().backward()
    assert model[0].weight.grad.abs().sum() > 0


def test_a_program_stays_on_the_device(tmp_path, monkeypatch):
    model, x = small_model(), torch.randn(5, 8)
    expected = model(x)
    model, x = model.vulkan(), x.vulkan()
    pumice.export(model, x, tmp_path / "model.pt2")
    monkeypatch.delattr("pumice._host.to_host")
    for program in (pumice.compile(model, x), pumice.load(tmp_path / "model.pt2")):
        result = program(x.t().contiguous().t())
        assert result.is_vulkan
        assert_same(result.cpu(), expected)


def test_a_program_writes_to_a_tensor_of_the_device():
    program = pumice.compile(lambda x: x.add_(1) * 2, torch.zeros(2, 3))
    whole = torch.zeros(3, 3, device="vulkan")
    assert program(whole[1:]).tolist() == [[2] * 3] * 2
    assert whole.sum(1).tolist() == [0, 3, 3]


def test_tensors_convert_both_ways(monkeypatch):
    x = torch.randn(3, 4, dtype=torch.complex64)
    here = x.vulkan()
    monkeypatch.delattr("pumice._host.to_host")
    result = pumice.asarray(here.mH).torch()
    here.zero_()
    assert result.is_vulkan
    assert_same(result.cpu(), x.mH)


def test_compare_takes_a_model_on_the_device():
    model, shift = small_model().vulkan(), torch.randn(3, device="vulkan")

    def spectrum(x):
        return torch.fft.fft(model(x) + shift + torch.arange(3, device="vulkan"))

    x = torch.randn(5, 8, device="vulkan")
    for one in (model, spectrum):
        report = pumice.compare(one, x)
        assert report.ok
        assert len(report.rows) >= 5
    assert not pumice.compare(model, x, precision="bf16", tolerance=1e-6).ok
    assert all(parameter.is_vulkan for parameter in model.parameters())

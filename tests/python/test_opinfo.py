"""A seeded slice of OpInfo, and the runner's ability to notice a fault."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.opinfo import judge
from tests.opinfo.cases import Case
from tests.opinfo.pool import run_jobs

ROOT = Path(__file__).parents[2]


def run_module(*arguments):
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_slice_of_opinfo(tmp_path):
    results, page = tmp_path / "results.json", tmp_path / "page.md"
    run_module("tests.opinfo", "--slice", 24, "--sample", 3, "--results", results)
    entries = json.loads(results.read_text())["entries"]
    core = {key: result for key, result in entries.items() if result.get("kind") == "core"}
    assert len(core) >= 9
    manual = (ROOT / "docs" / "operators.md").read_text()
    documented = re.findall(r"^\| `(.+)` \| .+ \| refused \|", manual, re.MULTILINE)
    for key, result in core.items():
        allowed = {"refused"} if key.split()[0] in documented else set()
        assert {failure["status"] for failure in result["failures"]} <= allowed, (key, result)

    run_module("tests.opinfo.page", results, "--output", page)
    assert "| Core ATen | float32 |" in page.read_text()


@pytest.mark.parametrize("storage", ["buffer", "texture"])
@pytest.mark.parametrize("size", [24, pytest.param(80, marks=pytest.mark.slow)])
def test_a_slice_runs_eagerly_on_the_weakest_device(tmp_path, monkeypatch, storage, size):
    monkeypatch.setenv("PUMICE_CAPS", "minimal")
    results = tmp_path / "results.json"
    how = ["--eager", "--storage", storage, "--slice", size, "--sample", 3]
    run_module("tests.opinfo", *how, "--results", results)
    statuses = [entry["status"] for entry in json.loads(results.read_text())["entries"].values()]
    assert statuses.count("pass") >= size * 11 / 16


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_that_die_or_hang_are_replaced():
    def work(job, report):
        report({"doing": f"the {job} job"})
        if job == "dying":
            os._exit(3)
        time.sleep(60 if job == "hanging" else 0)
        return {"status": "pass"}

    results = dict(run_jobs(work, ["dying", "hanging", "good"], processes=1, patience=2))
    assert [result["status"] for result in results.values()] == ["crash", "crash", "pass"]
    assert results["dying"]["failures"][0]["sample"] == "the dying job"


class Entry(SimpleNamespace):
    decorators = ()

    def __call__(self, *args):
        return getattr(torch, self.name)(*args)


def test_the_judge_notices_wrong_values_and_positions():
    x = torch.tensor([1.0, 3.0, 3.0, 2.0])

    def complaint(name, arguments, *results):
        case = Case(Entry(name=name), 0, (x, *arguments), {})
        return judge.wrong_values(case, x.dtype, results, case([x]))

    assert not complaint("exp", (), x.exp() * (1 + 2e-7))
    assert complaint("exp", (), x.exp() * (1 + 1e-5))
    assert complaint("exp", (), x * torch.nan)
    assert not complaint("topk", (2,), x[1:3], torch.tensor([2, 1]))
    assert complaint("topk", (2,), x[1:3], torch.tensor([1, 1]))
    assert complaint("topk", (2,), x[1:3], torch.tensor([1, 3]))


def test_the_judge_notices_a_wrong_distribution():
    def complaint(draw):
        sides = [[[f(100)] for _ in range(judge.DRAWS)] for f in (draw, torch.randn)]
        return judge.wrong_distribution(Case(Entry(), 0, (), {}), torch.float32, *sides)

    fixed = torch.randn(100)
    assert not complaint(torch.randn)
    assert complaint(lambda n: torch.randn(n) * 1.3)
    assert complaint(lambda n: torch.randn(1).expand(n))
    assert complaint(lambda _: fixed)

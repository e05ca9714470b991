"""Every example runs, and checks its own result: on the simulator, and on the GPU."""

import runpy
import sys

import pytest
import torch

import warpsmith as ws
from tests.support import ROOT, python
from warpsmith.runtime import bundles
from warpsmith.runtime.simulator import Simulator

FOLDER = ROOT / "examples"
EXAMPLES = sorted(str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*.py") if not path.name.startswith("_"))
NATIVE = dict.fromkeys(map(str, range(70, 76)), "sm_100a") | {"79": "sm_120a"}
"""The rows that run a Blackwell's own kernels in the simulator. A portable one is compiled for the plain target."""


@pytest.fixture
def registries():
    """Examples register providers, heuristics and bundles, which other tests must not meet."""
    saved = [
        (registry, dict(registry)) for registry in (ws.available_providers, ws.available_heuristics, bundles._loaded)
    ]
    yield
    for registry, contents in saved:
        registry.clear()
        registry.update(contents)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (i % 4 > 0)) for i, x in enumerate(EXAMPLES)]
)
def test_example(device, name, monkeypatch, capsys, tmp_path, registries):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device.is_gpu)
    monkeypatch.setattr(sys, "argv", [name])
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "src"))
    monkeypatch.chdir(tmp_path)
    sys.modules.pop("_common", None)  # it chooses the device as it is imported
    launched, prepare = set(), Simulator.prepare
    monkeypatch.setattr(Simulator, "prepare", lambda *given: launched.add(given[1].kernel) or prepare(*given))
    runpy.run_path(str(FOLDER / name), run_name="__main__")
    if name[:2] in NATIVE and not device.is_gpu:
        assert {x.arch.name for x in launched if x.name.endswith("_gemm")} == {NATIVE[name[:2]]}
    printed = capsys.readouterr().out
    assert printed and ("the simulator" if device.is_gpu else "the GPU") not in printed


def test_each_of_the_74_numbered_examples_of_cutlass_has_one_here():
    rows = [*range(60), 61, *range(70, 81), 83, 84]
    assert [int(name[:2]) for name in EXAMPLES if name[:2].isdigit()] == rows and len(rows) == 74


def test_the_docs_list_every_example():
    page = (ROOT / "docs" / "examples.md").read_text(encoding="utf-8")
    assert not [name for name in EXAMPLES if f"(../examples/{name})" not in page]


PAGES = "blackwell low-precision grouped convolution fusions chained sparse blocked-ell einsum triangular complex"


@pytest.mark.parametrize("name", PAGES.split())
def test_a_pages_first_program_runs(name):
    page = (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")
    exec(page.split("```python\n")[1].split("```")[0], {})


def test_the_first_kernel_in_the_manual_runs():
    page = (ROOT / "docs" / "kernels.md").read_text(encoding="utf-8")
    assert "axpy_kernel(" in python(page.split("```python\n")[1].split("```")[0]).stdout

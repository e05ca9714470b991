"""Running where nothing can be compiled."""

import shutil
from types import SimpleNamespace

import pytest

import warpsmith as ws
from tests.export.rigs import generate
from tests.support import python
from warpsmith.arch import Arch
from warpsmith.operators import selection
from warpsmith.runtime import bundles, nvrtc
from warpsmith.runtime.cuda import CudaDevice
from warpsmith.tuning.shapes import Attention, Conv2d, GroupedMatmul, Matmul
from warpsmith.tuning.workload import name_of

NO_NVRTC = "import sys; sys.modules['cuda.bindings.nvrtc'] = None\nimport numpy as np, warpsmith as ws\n"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    generate(folder, "-a", "80;90", "--shapes", "1x256x512", "--dtype", "f16", "--emit", "cubin")
    return folder


@pytest.fixture
def without_nvrtc(bundle, monkeypatch):
    monkeypatch.setattr(bundles, "_loaded", {})
    monkeypatch.setattr(nvrtc, "is_installed", lambda: False)
    ws.load_bundle(bundle)


def card(cc):
    device = CudaDevice.__new__(CudaDevice)
    vars(device).update(cc=cc, sms=132, bandwidth=3352.0, name="a card")
    return device


def test_a_process_without_nvrtc_compiles_from_it_and_says_what_it_lacks(bundle, tmp_path):
    code = NO_NVRTC + (
        "x, w = np.ones((1, 512), 'f2'), np.ones((256, 512), 'f2')\n"
        "print(*ws.warm_up(ws.matmul, x, w.T))\n"
        "args = ws.GemmArguments(x, w.T, np.ones((1, 256), 'f2'), 'f32')\n"
        "print(ws.get_operators(args)[0].compile(args, '90a').programs[0].resources.registers > 0)\n"
        "ws.warm_up(ws.matmul, x, w.T, activation='relu')"
    )
    done = python(code, check=False, WARPSMITH_BUNDLE=str(bundle), WARPSMITH_CACHE_DIR=str(tmp_path))
    assert "wgmma_gemm" in done.stdout and done.stdout.endswith("True\n")
    assert f"is not in {bundle} (from warpsmith {ws.__version__})" in done.stderr and "--shapes" in done.stderr


@pytest.mark.parametrize("cc", [80, 89, 90])
def test_a_call_gets_the_best_operator_that_is_there(without_nvrtc, cc):
    workload = Matmul(m=4096, n=4096, k=4096, dtype="f16").workload(device := card(cc))
    operator = selection.best(workload.problem, device)
    assert name_of(operator) != name_of(workload.operators(every=False)[0])
    assert all(bundles.find(x.source, Arch(cc)).cubin for x in operator.programs(workload.problem, device))


@pytest.mark.slow
def test_a_bundle_of_groups_serves_any_size(tmp_path, monkeypatch):
    generate(tmp_path, "-a", "90", "--operation", "grouped_gemm", "--shapes", "8x256x512x4", "--emit", "cubin")
    monkeypatch.setattr(bundles, "_loaded", {})
    monkeypatch.setattr(nvrtc, "is_installed", lambda: False)
    ws.load_bundle(tmp_path)
    assert ".groups_m." in name_of(GroupedMatmul(m=4000, n=1024, k=2048, groups=64).workload(card(90)).chosen())


@pytest.mark.slow
def test_a_bundle_of_convolutions_serves_other_sizes(tmp_path, monkeypatch):
    which = "--operation", "conv2d", "--shapes", "1x8x8x64x64x3x3", "--padding", "1"
    generate(tmp_path, "-a", "90", *which, "--emit", "cubin")
    monkeypatch.setattr(bundles, "_loaded", {})
    monkeypatch.setattr(nvrtc, "is_installed", lambda: False)
    ws.load_bundle(tmp_path)
    for n, h in ((1, 8), (16, 20)):
        assert "conv.fprop" in name_of(
            Conv2d(n=n, h=h, w=h, c=64, k=64, r=3, s=3, padding="1").workload(card(90)).chosen()
        )
    with pytest.raises(ws.CompileError, match=r"conv fprop input=1x64x8x8 filter=64x64x5x5 .* is not in"):
        Conv2d(n=1, h=8, w=8, c=64, k=64, r=5, s=5).workload(card(90)).chosen()


@pytest.mark.slow
def test_a_bundle_of_attention_serves_other_caches(tmp_path, monkeypatch):
    generate(tmp_path, "-a", "90", "--operation", "attention", "--shapes", "1x2x1x9000x32", "--emit", "cubin")
    monkeypatch.setattr(bundles, "_loaded", {})
    monkeypatch.setattr(nvrtc, "is_installed", lambda: False)
    ws.load_bundle(tmp_path)
    for batch, keys, ending in ((2, 70_000, "tile64x64.split"), (500, 90, "tile64x64")):
        chosen = Attention(batch=batch, heads=2, queries=1, keys=keys, size=32).workload(card(90)).chosen()
        assert name_of(chosen).endswith(ending)
    with pytest.raises(ws.CompileError, match=r"attention batch=1 heads=2 .* size=64 .* is not in"):
        Attention(batch=1, heads=2, queries=1, keys=9000, size=64).workload(card(90)).chosen()


@pytest.mark.parametrize(("cc", "dtype"), [(90, "bf16"), (100, "f16")])
def test_a_call_that_it_does_not_hold(without_nvrtc, cc, dtype):
    with pytest.raises(ws.CompileError, match=f"a={dtype}.* on sm_{cc}.* is not in .*pip install"):
        Matmul(m=64, n=64, k=64, dtype=dtype).workload(card(cc)).chosen()


@pytest.mark.parametrize("damage", [lambda x: b"", lambda x: x[: len(x) // 2], lambda x: x[:-1] + b"\xff", None])
def test_a_damaged_cubin_never_reaches_the_driver(bundle, tmp_path, damage):
    shutil.copytree(bundle, tmp_path / "copy")
    cubin = next((tmp_path / "copy").rglob("*.cubin"))
    cubin.write_bytes(damage(cubin.read_bytes())) if damage else cubin.unlink()
    with pytest.raises(ValueError, match=f"{cubin.name} is missing or damaged"):
        ws.load_bundle(tmp_path / "copy")


def test_a_folder_that_is_no_bundle(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match=r"has no warpsmith\.json.*--emit cubin"):
        ws.load_bundle(tmp_path)
    generate(tmp_path, "-a", "90", "--operation", "gemm", "--dtype", "bf16", "--match", "row.tile64x96")
    monkeypatch.setenv("WARPSMITH_BUNDLE", str(tmp_path))
    with pytest.raises(ws.CompileError, match=r"WARPSMITH_BUNDLE: .* has no cubins"):
        bundles.loaded()
    with pytest.raises(TypeError, match="`folder`"):
        ws.load_bundle(3)


def test_a_bundle_too_new_for_the_driver(monkeypatch):
    monkeypatch.setattr("warpsmith.runtime.cuda.api", SimpleNamespace)
    monkeypatch.setattr("warpsmith.runtime.driver.version", lambda: (12, 4))
    with pytest.raises(ws.CompileError, match=r"NVRTC 13\.0.*CUDA 12\.4.*generate the bundle again"):
        CudaDevice._load(None, SimpleNamespace(kernel=None, binary=nvrtc.Binary(b"", "", (13, 0), "name")))


@pytest.mark.gpu
def test_it_runs_without_nvrtc(bundle, tmp_path):
    code = NO_NVRTC + (
        "import torch\n"
        "x, w = torch.randint(-3, 4, (2, 256, 512), device='cuda').half()\n"
        "for m in (1, 7, 256):\n"
        "    assert torch.equal(ws.matmul(x[:m], w.T), (x[:m].double() @ w.double().T).half())"
    )
    python(code, WARPSMITH_BUNDLE=str(bundle), WARPSMITH_CACHE_DIR=str(tmp_path))
    assert not list(tmp_path.iterdir())

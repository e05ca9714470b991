"""Generated folders, built as their users build them."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from benchmarks.generated import cmake
from tests.export.rigs import cuda_headers, generate, needs_nvcc
from tests.support import ROOT, python

pytestmark = needs_nvcc
EPILOGUE = "def f(accum, alpha, bias):\n D = alpha * accum + bias\n twice = 2 * D\n top = max(D)\n return D, twice, top"
FUSED = "--epilogue", EPILOGUE, "--operand", "alpha=number,bias=n,top=1"
GATHERING = "--operation", "grouped_gemm", "--shapes", "64x64x64x4", "--gather"
CONVOLVING = (
    *("--operation", "conv2d", "--shapes", "2x8x8x16x32x3x3", "--stride", "2", "--padding", "1"),
    *("--conv-kind", "fprop,dgrad,wgrad,transposed"),
)
ATTENDING = "--operation", "attention", "--shapes", "1x8x1x4096x64", "--kv-heads", "2", "--page", "16", "--lse"


def example(folder, architectures):
    shutil.copytree(ROOT / "examples" / "cpp", folder / "example")
    generate(folder / "example" / "generated", "-a", architectures, "--shapes", "4096x4096x4096")
    assert "warning" not in cmake(folder / "example", folder / "build").lower()
    return folder / "build" / "gemm"


def test_the_header_is_c(tmp_path):
    generate(tmp_path, "-a", "90", "--dtype", "bf16", "--match", "row.tile64x96", "--prefix", "my_model", *FUSED)
    (tmp_path / "use.c").write_text("#include <my_model_kernels.h>\nmy_model_status status = MY_MODEL_SUCCESS;\n")
    flags = "-std=c99", "-pedantic", "-Wall", "-Werror", "-fsyntax-only"
    subprocess.run(["gcc", *flags, f"-I{tmp_path / 'include'}", tmp_path / "use.c"], check=True)


@pytest.mark.slow
def test_the_example_builds_for_every_generation(tmp_path):
    assert example(tmp_path, "75-real;80;90-real;100f;120a-real").exists()


@pytest.mark.gpu
def test_the_example_runs(tmp_path):
    said = subprocess.run([example(tmp_path, "90")], capture_output=True, text=True, check=True, timeout=60).stdout
    print(said)
    assert said.startswith("correct, by warpsmith.wgmma_gemm")


@pytest.mark.slow
def test_the_torch_binding_compiles(tmp_path):
    from torch.utils.cpp_extension import include_paths

    rows = "gemm,8,8,8", "grouped_gemm,8,8,8,2", "conv1d,,2,8,,9,8,3,dgrad"
    (tmp_path / "shapes.csv").write_text("\n".join(["operation,m,n,k,groups,w,c,s,conv_kind", *rows]))
    which = "--shapes", tmp_path / "shapes.csv"
    assert "no torch" not in generate(tmp_path, "-a", "90", *which, "--emit", "torch", "--prefix", "p", *FUSED).stderr
    includes = [f"-isystem{path}" for path in (*include_paths(), sysconfig.get_path("include"))]
    flags = "-std=c++20", "-Wall", "-Werror", "-fsyntax-only", "-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE", cuda_headers()
    subprocess.run(["g++", *flags, *includes, tmp_path / "src" / "torch_binding.cpp"], check=True)
    compile((tmp_path / "setup.py").read_text(), "setup.py", "exec")


_USE = """
import pytest, torch, ws_kernels
gemm = torch.ops.ws.gemm_bf16_epilogue
def integers(*shape):
    return torch.randint(-3, 4, shape, device="cuda").bfloat16()
for a, b in ((integers(40, 24), integers(72, 24).T), (integers(3, 5, 7), integers(7, 9))):
    bias, top = integers(b.shape[1]), torch.zeros(1, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        d, twice = gemm(a, b, bias, top, 0.5)
        expected = 0.5 * (a.double() @ b.double()) + bias
        assert torch.equal(d, expected.bfloat16()) and torch.equal(twice, 2 * d) and top == expected.max()
assert gemm(a[:, :0], b, bias, top, 1.0)[0].shape == (3, 0, 9)
for wrong, error in ((b[1:], "`b` has k = 6"), (b.half(), "`b` is Half"), (b.cpu(), "`b` is on cpu")):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=error):
        gemm(a, wrong, bias, top, 1.0)
"""
_USE_GROUPS = """
import pytest, torch, ws_kernels
gemm = torch.ops.ws.grouped_gemm_bf16_gather
a, w = (torch.randint(-3, 4, shape, device="cuda").bfloat16() for shape in ((9, 24), (3, 72, 24)))
b = w.mT
offsets, index = torch.tensor([5, 5, 40], device="cuda").int(), torch.randint(9, (40,), device="cuda").int()
expected = torch.cat([a[index[:5]].double() @ b[0].double(), a[index[5:]].double() @ b[2].double()])
assert torch.equal(gemm(a, b, offsets, index), expected.bfloat16())
assert gemm(a[:0], b, offsets, index[:0]).shape == (0, 72)
for wrong, error in ((offsets[1:], "groups = 2"), (offsets.long(), "is Long"), (index[:6:2], "must be contiguous")):
    with pytest.raises((RuntimeError, TypeError, ValueError), match=error):
        gemm(a, b, wrong, index)
"""
_USE_CONVOLUTIONS = """
import pytest, torch, ws_kernels
from torch.nn import functional, grad
def operator(kind):
    return getattr(torch.ops.ws, f"conv2d_{kind}bf16_c16_k32_3x3_stride2_pad1")
for layout in (torch.channels_last, torch.contiguous_format):
    shapes = (3, 16, 10, 7), (32, 16, 3, 3), (3, 32, 5, 4), (16, 32, 3, 3)
    x, w, dy, up = (torch.randint(-3, 4, s, device="cuda").bfloat16().to(memory_format=layout) for s in shapes)
    for ours, exact in (
        (operator("")(x, w), functional.conv2d(x.double(), w.double(), None, 2, 1)),
        (operator("dgrad_")(dy, w, 10, 7), grad.conv2d_input(x.shape, w.double(), dy.double(), 2, 1)),
        (operator("wgrad_")(x, dy), grad.conv2d_weight(x.double(), w.shape, dy.double(), 2, 1)),
        (operator("transposed_")(x, up), functional.conv_transpose2d(x.double(), up.double(), None, 2, 1)),
    ):
        assert torch.equal(ours, exact.round().bfloat16()) and ours.is_contiguous(memory_format=layout)
assert operator("")(x[:0], w).shape == (0, 32, 5, 4)
for kind, wrong, error in (
    ("", (x[:, :8], w), "`input` has c = 8, and must have 16"),
    ("", (x[..., :0], w), "`w` is 0"),
    ("dgrad_", (dy, w, 12, 7), "`grad_output` has p = 5, and must have 6"),
):
    with pytest.raises((RuntimeError, ValueError), match=error):
        operator(kind)(*wrong)
"""
_USE_ATTENTION = """
import pytest, torch, ws_kernels
attend = torch.ops.ws.attention_bf16_h8_kv2_d64_page16_lse
q, k, v = (torch.randn(s, device="cuda").bfloat16() for s in ((3, 8, 1, 64), (120, 2, 16, 64), (120, 2, 16, 64)))
table, lengths = torch.randperm(120, device="cuda").int().view(3, 40), torch.full((3,), 640, device="cuda").int()
out, lse = attend(q, k, v, lengths, table, 0.125)
keys, values = (x[table].transpose(1, 2).flatten(2, 3).repeat_interleave(4, 1).double() for x in (k, v))
scores = q.double() @ keys.mT * 0.125
torch.testing.assert_close(out.double(), scores.softmax(-1) @ values, rtol=0.01, atol=0.002)
torch.testing.assert_close(lse.double(), scores.logsumexp(-1), rtol=0, atol=1e-4)
for wrong, error in (((lengths[:1], table, 0.125), "has batch = 1"), ((lengths, table, 0), "`scale` is 0")):
    with pytest.raises((RuntimeError, ValueError), match=error):
        attend(q, k, v, *wrong)
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("which", "use"),
    [
        pytest.param(("--shapes", "64x64x64", *FUSED), _USE, id="fused"),
        pytest.param(GATHERING, _USE_GROUPS, id="grouped"),
        pytest.param(CONVOLVING, _USE_CONVOLUTIONS, id="convolutions"),
        pytest.param(ATTENDING, _USE_ATTENTION, id="attention"),
    ],
)
def test_the_torch_extension_installs_and_runs(tmp_path, which, use):
    generate(tmp_path / "made", "-a", "90-real", "--emit", "torch", *which)
    options = "--no-build-isolation", "--no-index", "--no-deps", "--target", tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", *options, tmp_path / "made"], check=True)
    python(use, PYTHONPATH=os.fspath(tmp_path / "site"))

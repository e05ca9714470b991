import copy
import pickle
import tracemalloc

import numpy as np
import pytest
import torch

import warpsmith as ops
from tests.exact_operands import operand, put, values
from tests.support import assert_exact, bf16, f16, f32, integers, laid_out, product
from warpsmith.arch import SM90A
from warpsmith.operators import hopper, menu
from warpsmith.runtime import nvrtc

A, B = integers(72, 40), integers(40, 88, seed=1)


def arguments(device, a=A, b=B, out=None, **options):
    out = np.zeros((*a.shape[:-1], b.shape[-1]), a.dtype) if out is None else out
    return ops.GemmArguments(device.put(a), device.put(b), device.put(out), torch.float32, **options)


def result(device, args):
    return device.get(args.out.tensor.runtime_tensor)


def test_the_peers_first_program(device):
    args = arguments(device)
    op = ops.get_operators(args, target_sm="90a")[0]
    artifact = op.compile(args)
    assert (artifact.operator_obj, artifact.compiled_for) == (op, ops.TargetSm("90a"))
    assert op.run(args, artifact, stream=torch.cuda.current_stream() if device.is_gpu else None) is None
    assert_exact(result(device, args), product(A, B))
    assert op.get_workspace_size(args).size_bytes == 0 and op.metadata.provider is ops.CuTeDSLProvider


@pytest.mark.slow
def test_every_operator_found_runs(device):
    operators = ops.get_operators(arguments(device))
    assert len(operators) > len(menu.CHOICES) and isinstance(operators[0], hopper.WgmmaGemm)
    for op in operators:
        op.run(args := arguments(device))
        assert_exact(result(device, args), product(A, B))


def is_dense_gemm(metadata):
    return metadata.operator_class.supported_args_type is ops.GemmArguments


def tensor_for(constraints, values):
    values = values.astype(constraints.dtype.numpy)
    if constraints.stride is None:
        return np.repeat(values, 3, axis=-1)[..., ::3]
    return laid_out(values, "row" if constraints.stride == (0, 0, 1) else "column", fill=0)


def is_as_its_metadata_says(device, op):
    operands, design = op.metadata.operands, op.metadata.design
    a, b = abs(integers(2, 9, 20)), abs(integers(2, 20, 11, seed=1))  # the same as uint8, and as int4 beside zeros
    tensors = map(tensor_for, (operands.A, operands.B, operands.out), (a, b, a @ b * 0))
    controls = ops.GemmControls(design.form.precision.name)
    args = ops.GemmArguments(*map(device.put, tensors), operands.accumulator_type, performance=controls)
    assert op.supports(args, "90a")
    op.run(args)
    assert_exact(result(device, args), product(a, b))

    programs = op._programs(op._problem(args), SM90A, 132)
    (kernel,) = (program.kernel for program in programs if program.kernel.name.endswith("_gemm"))
    (m, n, k), size = design.tile_shape, operands.A.dtype.itemsize
    staged = sum(buffer.size for buffer in kernel.buffers if buffer.name in ("a_shared", "b_shared", "ring"))
    assert 1 <= staged / ((m + n) * k * size * design.num_smem_stages) < (1.001 if "wgmma" in kernel.name else 1.5)
    assert kernel.cluster == np.prod(design.cluster_shape)


@pytest.mark.parametrize("share", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, 5))])
def test_metadata_is_true(device, share):
    for op in ops.get_operators(None, is_dense_gemm, "90a", "warpsmith")[share::401]:
        if op.metadata.design.form.has_layouts:
            is_as_its_metadata_says(device, op)


@pytest.mark.parametrize("share", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, 4))])
def test_listed_quantised_operators_run_what_they_claim(device, share):
    listed = ops.get_operators(None, is_dense_gemm, "90a", "warpsmith")
    for op in [x for x in listed if not x.metadata.design.form.has_layouts][5 * share + 11 :: 97]:
        form = op.metadata.design.form
        a, w, out = operand(form.a_kind, 9, 160), operand(form.b_kind, 24, 160), np.zeros((9, 24), form.out_kind.numpy)
        controls, placed = ops.GemmControls(precision=form.precision.name), device.put(out)
        op.run(ops.GemmArguments(put(device, a), put(device, w).T, placed, "f32", performance=controls))
        assert_exact(device.get(placed), values(a) @ values(w).T)


def test_operators_are_few_small_unique_values():
    hopper.operator_of.cache_clear()
    tracemalloc.start()
    operators = ops.get_operators(providers=[ops.CuTeDSLProvider])
    assert tracemalloc.get_traced_memory()[1] < 10e6
    tracemalloc.stop()
    assert len({op.metadata.operator_name for op in operators}) == len(operators) > 100
    assert pickle.loads(pickle.dumps(operators[0])) == copy.deepcopy(operators[0]) == operators[0]


def test_the_best_comes_first():
    def best_tile(m, n, k):
        a, b, out = (torch.empty(shape, dtype=torch.bfloat16, device="meta") for shape in ((m, k), (k, n), (m, n)))
        return ops.get_operators(ops.GemmArguments(a, b, out, "float32"))[0].metadata.design.tile_shape

    assert best_tile(4096, 4096, 4096) == (128, 256, 64)
    assert max(best_tile(256, 256, 256)[:2]) <= 64
    assert best_tile(8, 8192, 8192)[0] == 16


def test_an_artifact_serves_other_sizes_and_run_needs_none(device, monkeypatch):
    op = ops.get_operators(args := arguments(device))[0]
    artifact = op.compile(args)
    monkeypatch.setattr(nvrtc, "compile", None)
    a, b = integers(8, 136), integers(136, 16)
    for given in (artifact, None):
        op.run(args := arguments(device, a, b), given)
        assert_exact(result(device, args), product(a, b))


def test_fake_tensors_compile_and_do_not_run():
    with torch._subclasses.FakeTensorMode():
        x, out = torch.empty(64, 64, dtype=torch.half), torch.empty(64, 64, dtype=torch.half)
    op = ops.get_operators(args := ops.GemmArguments(x, x, out, torch.float32))[0]
    assert op.compile(args, "90a").compiled_obj[0].binary.cubin
    with pytest.raises(ValueError, match="fake"):
        op.run(args)


@pytest.mark.parametrize(
    ("changes", "target", "reason"),
    [
        ({"A": A.astype(f32)}, None, "both bf16, both f16"),
        ({"out": np.zeros((72, 88), f16)}, None, "`out` must be bf16 or f32"),
        ({"accumulator_type": "f16"}, None, "`accumulator_type` is Float16"),
        ({"performance": ops.PerformanceControls()}, None, "performance"),
        ({}, "80", "sm_90"),
        ({}, "100a", "90a"),
    ],
)
def test_a_miss_is_explained_and_never_run(changes, target, reason):
    given = {"A": A, "B": B, "out": np.zeros((72, 88), bf16), "accumulator_type": "f32"}
    op = ops.get_operators(good := ops.GemmArguments(**given))[0]
    op.run(good)
    args = ops.GemmArguments(**given | changes)
    found, families = ops.get_operators(args, target_sm=target), {"80": {"GeneralGemm"}}
    families["100a"] = {"GeneralGemm", "Tcgen05Gemm"}
    assert {type(each).__name__ for each in found} == families.get(target, set())
    assert reason in str(ops.explain(args, target_sm=target)["WgmmaGemm"].error)
    if target is None:
        with pytest.raises(ValueError, match="does not support"):
            op.run(args)


def test_an_output_over_an_input_is_refused():
    x = integers(64, 64)
    args = ops.GemmArguments(x, x.copy(), x, "f32")
    with pytest.raises(ValueError, match="`out` overlaps `A`"):
        ops.get_operators(args)[0].run(args)


@pytest.mark.gpu
def test_streams_and_graphs():
    a, b, out = (torch.ones(256, 256, device="cuda", dtype=torch.half) for _ in range(3))
    total, side = torch.zeros(1, device="cuda"), torch.cuda.Stream()
    epilogue = ops.EpilogueArguments("def f(accum):\n D = accum\n t = sum(D)\n return D, t", D=out, t=total)
    op = ops.get_operators(args := ops.GemmArguments(a, b, out, "f32", epilogue))[0]
    op.run(args)
    for value, stream in ((2, None), (4, side)):
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(100_000_000)
            a.fill_(value), total.zero_()
        with torch.cuda.stream(side if stream is None else None):
            op.run(args, stream=stream)
        torch.cuda.synchronize()
        assert (out == 256 * value).all() and total == 256**3 * value
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        op.run(args)
    a.fill_(0.5)
    graph.replay()
    assert (out == 128).all()

import copy
import dataclasses
import pickle
import re

import numpy as np
import pytest
import torch

import warpsmith as ops
from tests.convolutions import DIRECTIONS, Case, stored
from tests.quantized import quantized
from tests.support import assert_exact, bf16, f16, f32, integers
from warpsmith.operators import selection
from warpsmith.runtime import nvrtc

CASE = Case(2, 16, 24, (6, 5), (3, 2), stride=(2, 1), padding=(1, 0))
DEPTHWISE = Case(2, 8, 8, (5, 4), (2, 2), padding="same", groups=8)
X, W, Y = (np.zeros(shape, bf16) for shape in CASE.shapes)


def described(case, direction, a, b, out, accumulator="f32", epilogue=None, **options):
    """`a` and `b` are in the order of `Case.operands`."""
    geometry = {name: getattr(case, name) for name in ("stride", "padding", "dilation", "groups")}
    operands = (b, a) if direction == "wgrad" else (a, b)
    return ops.ConvArguments(*operands, out, accumulator, epilogue, direction=direction, **geometry, **options)


def fake(case, direction="fprop", dtype=torch.half, **options):
    shapes = *case.operand_shapes(direction), case.result_shape(direction)
    tensors = (torch.empty(n, *rest, c, dtype=dtype, device="meta").movedim(-1, 1) for n, c, *rest in shapes)
    return described(case, direction, *tensors, **options)


def blank(device, case, direction, dtype=f32):
    return device.put(stored(np.full(case.result_shape(direction), 99, dtype)))


def changed(**changes):
    given = {"A": X, "B": W, "out": Y, "accumulator_type": "f32", "stride": CASE.stride, "padding": CASE.padding}
    return ops.ConvArguments(**given | changes)


def of_family(name):
    return lambda metadata: metadata.operator_class.__name__ == name


def listed():
    return ops.get_operators(None, lambda x: x.operator_class in selection.CONVOLUTIONS, providers="warpsmith")


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(("family", "case"), [("WgmmaConv", CASE), ("GeneralConv", CASE), ("DepthwiseConv", DEPTHWISE)])
def test_each_family_runs_each_direction_with_a_prologue_and_an_epilogue(device, family, case, direction):
    (a, b), out = case.operands(direction), blank(device, case, direction)
    scale, shift = integers(a.shape[1], dtype=f32), integers(a.shape[1], seed=1)
    bias = integers(case.result_shape(direction)[1], 1, 1)
    epilogue = ops.EpilogueArguments("gain * accum + bias", gain=0.5, bias=device.put(bias), D=out)
    prologue = {"input_scale": device.put(scale), "input_bias": device.put(shift), "input_activation": "relu"}
    args = described(case, direction, device.put(a), device.put(b), out, epilogue=epilogue, **prologue)
    op = ops.get_operators(args, of_family(family), "90a")[0]
    assert op.run(args) is None and op.get_workspace_size(args).size_bytes == 0
    seen = np.maximum(a * scale[:, None, None] + shift[:, None, None], 0)
    assert_exact(device.get(out), 0.5 * case.expected(direction, seen, b) + bias.astype(f32))


def test_a_plan_is_kept_for_new_tensors_and_not_for_a_new_geometry(device):
    """Every run here has the same shapes and strides."""
    plain, op = Case(1, 8, 8, (6,), (2,), stride=2), None
    runs = [(plain, None), (plain, None), (plain._replace(stride=1, dilation=3), None)]
    runs += [(plain, "input_scale"), (plain, "input_bias")]
    for seed, (case, factor) in enumerate(runs):
        a, b = (stored(integers(*shape, seed=seed)) for shape in case.operand_shapes("fprop"))
        out, prologue = blank(device, case, "fprop"), {factor: device.put(np.full(8, 2, f32))} if factor else {}
        args = described(case, "fprop", device.put(a), device.put(b), out, **prologue)
        op = op or ops.get_operators(args, of_family("GeneralConv"), "80")[0]
        op.run(args)
        seen = {None: a, "input_scale": a * 2, "input_bias": a + 2}[factor]
        assert_exact(device.get(out), case.expected("fprop", seen, b))


def test_a_reduction_merges_into_its_output_for_an_image_with_no_batch_axis(device):
    case = CASE._replace(batch=1)
    (a, b), out, sums = case.operands("fprop"), blank(device, case, "fprop")[0], device.put(np.ones((24, 1, 1), f32))
    epilogue = ops.EpilogueArguments("def f(accum):\n D = accum\n sums = sum(D)\n return D, sums", D=out, sums=sums)
    args = described(case, "fprop", device.put(a)[0], device.put(b), out, epilogue=epilogue)
    ops.get_operators(args)[0].run(args)
    (expected,) = case.expected("fprop", a, b)
    assert_exact(device.get(out), expected)
    assert_exact(device.get(sums), 1 + expected.sum((1, 2), keepdims=True))


def runs_what_its_metadata_says(device, op):
    operands, precision = op.metadata.operands, op.metadata.design.form.precision.name
    case, direction = DEPTHWISE if type(op).__name__ == "DepthwiseConv" else CASE._replace(stride=1), operands.direction
    if ".halo" in op.metadata.operator_name:
        case = case._replace(channels=128, features=128, taps=(1, op._taps))
    types = [x.dtype.numpy for x in (operands.A, operands.B)][:: -1 if direction == "wgrad" else 1]
    # These are the same as uint8, and as int4 beside zeros.
    a, b = (abs(x).astype(dtype) for x, dtype in zip(case.operands(direction), types, strict=True))
    out, controls = blank(device, case, direction, operands.out.dtype.numpy), ops.GemmControls(precision)
    tensors = device.put(a), device.put(b), out
    op.run(described(case, direction, *tensors, operands.accumulator_type, performance=controls))
    assert_exact(device.get(out), case.expected(direction, a, b))


@pytest.mark.slow
def test_metadata_is_true(device):
    operators = listed()
    for op in operators[:: len(operators) // (60 if device.is_gpu else 6)]:
        runs_what_its_metadata_says(device, op)


def test_mixed_integers_keep_their_sides_in_a_filters_gradient(device):
    (a, b), out = CASE.operands("wgrad", np.int8), blank(device, CASE, "wgrad", np.int32)
    args = described(CASE, "wgrad", device.put(a := a.astype(np.uint8)), device.put(b), out, "i32")
    op = ops.get_operators(args)[0]
    assert (op.metadata.operands.A.dtype, op.metadata.operands.B.dtype) == (ops.Int8, ops.Uint8)
    op.run(args)
    assert_exact(device.get(out), CASE.expected("wgrad", a, b))


def test_fake_tensors_compile_once_for_any_image_and_do_not_run(monkeypatch):
    op = ops.get_operators(args := fake(Case(2, 64, 64, (8, 8), (3, 3))))[0]
    artifact = op.compile(args, "90a")
    assert artifact.compiled_for == ops.TargetSm("90a") and any("im2col" in x.ptx for x in artifact.programs)
    monkeypatch.setattr(nvrtc, "compile", None)
    assert op.compile(fake(Case(3, 64, 64, (11, 9), (3, 3))), "90a").programs == artifact.programs
    with pytest.raises(ValueError, match="fake"):
        op.run(args, artifact)


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_the_best_comes_first(direction):
    def found(case, **options):
        operators = ops.get_operators(args := fake(case, direction), **options)
        seconds = [op.estimate(args) for op in operators]
        assert seconds == sorted(seconds) and {op.metadata.operands.direction for op in operators} == {direction}
        return type(operators[0]).__name__, seconds[0]

    layer = Case(32, 256, 256, (28, 28), (3, 3), padding=1)
    family, seconds = found(layer)
    assert family == "WgmmaConv" and 2 * seconds < found(layer._replace(batch=256))[1]
    assert found(layer, target_sm="80", heuristic=ops.get_heuristic("estimate")(), limit=2)[0] == "GeneralConv"
    assert found(layer._replace(groups=256))[0] == "DepthwiseConv"


def test_names_are_unique_and_keep_their_spelling():
    """Tuning files hold them."""
    names = [op.metadata.operator_name for op in listed()]
    spelling = (
        r"warpsmith\.(wgmma|mma|simt|depthwise)_conv\.(fprop|dgrad|wgrad)\.\w+_\w+(\.(tf32|3xtf32|bf16x9|int4))?"
        r"\.tile\d+x\d+x\d+\.cluster\dx\d(x\d)?(\.[a-z]+\d*)*"
    )
    assert len(set(names)) == len(names) > 100 and all(re.fullmatch(spelling, name) for name in names)
    assert "warpsmith.mma_conv.wgrad.f32_f32.tf32.tile128x128x16.cluster1x1.sm80" in names


def test_operators_and_arguments_are_values():
    args = changed(stride=[2, 1], input_bias=np.zeros(16, f32))
    for op in ops.get_operators(args)[::7]:
        assert pickle.loads(pickle.dumps(op)) == copy.deepcopy(op) == op and op.supports(copy.deepcopy(args))
    assert dataclasses.replace(args) == args != dataclasses.replace(args, input_activation="relu")
    assert args.problem_size[:3] == CASE.shapes and [x.stride for x in args.problem_size.windows] == [2, 1]
    assert list(args.named_tensors()) == ["A", "B", "out", "input_bias"]


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"stride": 1}, ValueError, "`out` is (2, 24, 3, 4), and must be (2, 24, 6, 4), since `A` is (2, 16, 6, 5)"),
        ({"out": Y[0]}, ValueError, "`out` is (24, 3, 4), and must be (2, 24, 3, 4)"),
        ({"direction": "wgrad", "B": Y, "out": W}, ValueError, "In wgrad, `B` is like the input, `out` the filter"),
        ({"direction": "dgrad", "A": Y[:1], "out": X}, ValueError, "`A` is (1, 24, 3, 4), and must be (2, 24, 3, 4)"),
        ({"groups": 2}, ValueError, "`A` is (2, 16, 6, 5) and `B` is (24, 16, 3, 2)"),
        ({"direction": "forward"}, ValueError, "`direction` must be one of 'fprop', 'dgrad', 'wgrad'"),
        ({"dilation": 0}, ValueError, "`dilation` is 0"),
        ({"stride": 1.5}, TypeError, "`stride` must be an int"),
        ({"B": [1]}, ValueError, "`B` must be a torch"),
        ({"input_scale": np.ones(24, f32)}, ValueError, "`input_scale` is (24,), and must be (16,)"),
        ({"input_bias": 1.0}, ValueError, "`input_bias` must be a tensor"),
        ({"input_activation": "elu"}, ValueError, "`input_activation` must be one of"),
        ({"epilogue": ops.EpilogueArguments("accum + b", b=np.ones(24, f32), D=Y)}, ValueError, "is (24, 1, 1)"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(changes, error, message):
    with pytest.raises(error, match=re.escape(message)):
        changed(**changes)


QUANTIZED = quantized(np.zeros((2, 3, 4, 24), f32), "mxfp8")


def scaled(array):
    scales = np.ones((*array.shape[:-1], 1), f32)
    return ops.ScaledOperand(array.astype(np.int8), scales, (1, array.shape[-1]), ops.ScaleSwizzleMode.SwizzleNone)


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"A": X.astype(f32)}, "`A` is f32 and `B` is bf16"),
        ({"out": Y.astype(f16)}, "`out` must be bf16 or f32"),
        ({"accumulator_type": "f16"}, "`accumulator_type` is Float16"),
        ({"performance": ops.PerformanceControls()}, "`performance` must be GemmControls"),
        ({"performance": ops.GemmControls("tf32")}, "`precision` is 'tf32'"),
        ({"input_scale": np.ones(16, np.int8)}, "`input_scale` is i8"),
        ({"B": scaled(W)}, "`B` is a ScaledOperand"),
        ({"epilogue": ops.EpilogueArguments("accum", D=QUANTIZED)}, "pass one ScaledOperand as both"),
        ({"out": np.broadcast_to(Y[:1], Y.shape)}, "some of its elements share memory"),
    ],
)
def test_a_miss_is_explained_and_never_run(changes, reason):
    op, args = ops.get_operators(changed())[0], changed(**changes)
    reasons = ops.explain(args)
    assert not ops.get_operators(args) and all(reason in str(reasons[x.__name__].error) for x in selection.CONVOLUTIONS)
    with pytest.raises(ValueError, match="does not support"):
        op.run(args)


@pytest.mark.parametrize(
    ("args", "family", "reason"),
    [
        (fake(Case(1, 64, 16, (40, 40), (3, 3), stride=10)), "WgmmaConv", "(3, 3) with stride=(10, 10)"),
        (fake(CASE, dtype=torch.float32), "WgmmaConv", "no kernel that multiplies in f32"),
        (fake(CASE), "DepthwiseConv", "(24, 16, 3, 2) with groups=1"),
        (fake(CASE), "WgmmaGemm", "it is for GemmArguments, not ConvArguments"),
        (fake(Case(2**16, 8, 8, (256, 256), (1, 1))), "GeneralConv", "(65536, 8, 256, 256) by (8, 8, 1, 1), as a"),
    ],
)
def test_a_family_says_why_it_cannot(args, family, reason):
    assert reason in str(ops.explain(args)[family].error) and not ops.get_operators(args, of_family(family))


def test_an_operator_takes_only_its_own_kind_and_direction():
    square = np.zeros((8, 8), bf16)
    gemm, conv = ops.GemmArguments(square, square, square.copy(), "f32"), changed()
    for own, other, reason in (
        (conv, gemm, "must be ConvArguments"),
        (gemm, conv, "must be GemmArguments"),
        (conv, changed(A=Y, out=X, direction="dgrad"), "`direction` is 'dgrad', and must be 'fprop'"),
    ):
        with pytest.raises(ValueError, match=reason):
            ops.get_operators(own)[0].run(other)


def test_controls_narrow_the_choice():
    def designs(**controls):
        return [op.metadata.design for op in ops.get_operators(changed(performance=ops.GemmControls(**controls)))]

    assert {x.cluster_shape for x in designs(max_sms=1)} == {(1, 1, 1)}
    assert {x.scheduler.SPLITS_K for x in designs()} == {False, True}
    assert {x.scheduler.SPLITS_K for x in designs(batch_invariant=True)} == {False}


def test_an_output_over_an_input_is_refused(device):
    x, w = (device.put(x) for x in Case(1, 8, 8, (4,), (1,)).operands("fprop"))
    args = ops.ConvArguments(x, w, x, "f32")
    with pytest.raises(ValueError, match="`out` overlaps `A`"):
        ops.get_operators(args)[0].run(args)

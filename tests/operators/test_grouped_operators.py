"""Groups through the operator API."""

import numpy as np
import pytest

import warpsmith as ops
from tests.exact_operands import put
from tests.groups import grouped, operands
from tests.support import assert_exact, bf16, f32, integers

SIZES = [0, 5, 21, 0]


def arguments(device, along, kinds=("bf16", "bf16"), dtype=bf16, **options):
    a, b, offsets = operands(along, SIZES, 24, 160, 160, kinds, spare=6)
    expected = grouped(a, b, offsets)
    out = device.put(np.full(expected.shape, 7, dtype))
    placed = put(device, a), put(device, b), out, "f32", device.put(offsets)
    return ops.IndexPtrGroupedGemmArguments(*placed, along, **options), out, expected


@pytest.mark.parametrize("family", ["GroupedWgmmaGemm", "GroupedGeneralGemm"])
@pytest.mark.parametrize("along", "mnk")
def test_each_axis(device, along, family):
    args, out, expected = arguments(device, along)
    op = next(x for x in ops.get_operators(args, target_sm="90a") if type(x).__name__ == family)
    op.run(args, op.compile(args, "90a"))
    assert_exact(device.get(out), expected)


@pytest.mark.parametrize("kinds", [("fp8_row", "fp8_row"), ("bf16", "int4_g128")], ids="-".join)
def test_quantised_operands(device, kinds):
    args, out, expected = arguments(device, "m", kinds)
    ops.get_operators(args)[0].run(args)
    assert_exact(device.get(out), expected)


def test_the_deprecated_arguments_with_a_leading_one_and_new_offsets(device):
    a, b, _ = operands("m", SIZES, n=32, k=64)
    for offsets in (np.array(ends, np.int32) for ends in ([3, 3, 20, 26], [0, 9, 9, 11])):
        out = device.put(np.full((1, 26, 32), 7, bf16))
        with pytest.warns(DeprecationWarning):
            args = ops.GroupedGemmArguments(device.put(a)[None], device.put(b), out, "f32", device.put(offsets))
        ops.get_operators(args)[0].run(args)
        assert_exact(device.get(out)[0], grouped(a, b, offsets))


def test_an_epilogue_with_a_bias_for_each_group(device):
    def epilogue(accum, bias, alpha):
        D = alpha * accum + bias
        return D  # noqa: RET504 (an output is known by its name)

    (a, b, offsets), bias = operands("m", SIZES, n=32, k=64), integers(4, 1, 32, dtype=f32)
    out = device.put(np.zeros((26, 32), f32))
    fused = ops.EpilogueArguments(epilogue, bias=device.put(bias), alpha=2.0, D=out)
    args = ops.IndexPtrGroupedGemmArguments(*map(device.put, (a, b)), out, "f32", device.put(offsets), "m", fused)
    ops.get_operators(args)[0].run(args)
    assert_exact(device.get(out), grouped(a, b, offsets, lambda x, g, *_: 2 * x + bias[g]))


def test_an_operator_refuses_another_axis_and_plain_arguments(device):
    (args, out, _), (other, _, _) = arguments(device, "m"), arguments(device, "n")
    op = ops.get_operators(args)[0]
    assert not op.supports(other)
    with pytest.raises(ValueError, match="must be IndexPtrGroupedGemmArguments"):
        op.run(ops.GemmArguments(args.A, device.put(integers(160, 160)), out, "f32"))


@pytest.mark.slow
def test_listed_operators_run_what_they_claim(device):
    for op in ops.get_operators(None, lambda metadata: hasattr(metadata.operands, "offsets"), "90a", "warpsmith")[::37]:
        form = op.metadata.design.form
        args, out, expected = arguments(device, "m", (form.a_kind, form.b_kind), form.out_kind.numpy)
        op.run(args)
        assert_exact(device.get(out), expected)

"""The chains in the operator API, what the model picks, and each configuration."""

import pickle

import numpy as np
import pytest

import warpsmith as ws
from tests import chains
from tests.forcing import forced, watched
from tests.functions.test_chained import check, check_conv, image, operands
from tests.fusions import fused_operators
from tests.operators.test_fused_operators import H100, problem_of
from tests.support import Gpu, assert_exact, bf16, integers
from warpsmith.arch import SM90A
from warpsmith.dtypes import dtype
from warpsmith.operators.forms import Form
from warpsmith.operators.fusions import ChainedConv, ChainedMatmul
from warpsmith.operators.fusions.chain_operators import MmaChain, WgmmaChain
from warpsmith.parts.precision import HALF, INT8


def test_an_operator_is_found_and_run(device):
    arrays, out = operands(9, 16, 24, 8), device.put(np.zeros((9, 8), bf16))
    named = dict(zip(("a", "b0", "b1"), map(device.put, arrays), strict=True))
    args = ws.FusedArguments(ws.chained_matmul, **named, activation0="relu", out=out)
    operators = ws.get_operators(args, target_sm="90a")
    assert len({x.metadata.operator_name for x in operators}) == len(operators)
    on_chip = next(x for x in operators if type(x) is WgmmaChain)
    pickle.loads(pickle.dumps(on_chip)).run(args)
    assert_exact(device.get(out), chains.reference(*arrays, activation0="relu"))

    a, b0, b1 = operands(9, 16, 24, 8, weights=(1,))
    grouped = ws.FusedArguments("chained_matmul", a=a, b0=b0, b1=b1, offsets=np.array([9]), out=np.zeros((9, 8), bf16))
    assert "no `offsets`" in str(on_chip.supports(grouped).error)
    wide = ws.FusedArguments("chained_matmul", a=a, b0=integers(16, 520), b1=integers(520, 8), out=integers(9, 8))
    assert "up to 512 hidden values" in str(ws.explain(wide, target_sm="90a")["WgmmaChain"].error)


@pytest.mark.parametrize(
    ("method", "m", "k", "n", "p"),
    [
        ("on_chip", 2**20, 64, 64, 64),
        ("on_chip", 2**18, 128, 512, 128),
        ("on_chip", 16384, 4096, 64, 4096),
        ("apart", 64, 4096, 64, 4096),  # one block would have all the work
    ],
)
def test_the_model_keeps_tall_problems_on_chip(method, m, k, n, p):
    assert fused_operators(problem_of(ws.chained_matmul, (m, k), (k, n), (n, p)))[0].design.method == method


def assert_fits(operator, program):
    """ptxas's notes C75xx say that it has serialised MMAs, or put a fence among them."""
    assert not program.resources.spilled_bytes and "(C75" not in program.binary.log
    assert (program.kernel.shared_bytes + 1024) * (operator.design.config.first.blocks_per_sm or 1) <= (
        SM90A.shared_bytes + 1024
    )


@pytest.mark.slow
@pytest.mark.parametrize("n", [256, 512])
def test_the_tightest_kernels_neither_spill_nor_serialise_their_mmas(n):
    named = {"bias0": (n,), "activation0": "relu", "bias1": (256,), "c": (2**18, 256)}
    problem = problem_of(ws.chained_matmul, (2**18, 128), (128, n), (n, 256), **named)
    operator = fused_operators(problem)[0]
    assert_fits(operator, *operator.programs(problem, H100))


FORMS = [Form(*[dtype("bf16")] * 3, HALF), Form(*[dtype("i8")] * 3, INT8)]
OPERATORS = [
    pytest.param(x, id=x.metadata.operator_name.removeprefix("warpsmith."))
    for family in (WgmmaChain, MmaChain)
    for kind, form in [*((ChainedMatmul, x) for x in FORMS), (ChainedConv, FORMS[0])]
    for x in family.of_form(kind, form, None, None, every=True)
]


@pytest.mark.gpu
@pytest.mark.parametrize("operator", OPERATORS)
def test_every_configuration_on_a_ragged_problem_and_without_spills(operator):
    n, element = operator.design.config.hidden - 16, operator.design.form.a_dtype.numpy
    named = {"alpha0": 0.25, "bias0": integers(n), "activation0": "relu", "alpha1": 0.125, "out_dtype": element}
    with forced(lambda *_: operator), watched() as calls:
        if operator.design.function == "chained_conv2d":
            check_conv(Gpu(), image(40, 64, 37, 29), image(n, 64, 3, 3), image(136, n, 1, 1), padding=1, **named)
        else:
            check(Gpu(), *operands(70001, 208, n, 304, element), c=integers(70001, 304), **named)
    assert_fits(operator, operator.programs(calls[0].problem, calls[0].device)[-1])


def test_int8_keeps_all_its_hidden_values_where_the_epilogue_has_room_for_48_columns(device):
    """An A of bytes comes in 32 columns."""
    name = "warpsmith.wgmma_chained_matmul.i8_i8.on_chip.tile64x192x128.cluster1x1.hidden192.columns64"
    (operator,) = (x.values[0] for x in OPERATORS if x.values[0].metadata.operator_name == name)
    with forced(lambda *_: operator):
        check(device, *operands(20, 32, 192, 16, np.int8), bias0=integers(192), out_dtype=np.int8)

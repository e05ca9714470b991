"""What the menu and the cost model promise, for sizes that nothing here runs."""

import numpy as np
import pytest

import warpsmith as ws
from tests.support import bf16, f32
from warpsmith.arch import Arch
from warpsmith.functions import posing
from warpsmith.functions.matmul import request
from warpsmith.operators import cost, selection
from warpsmith.runtime.simulator import Simulator

H100 = Simulator(sms=cost.H100.sms)


def problem(m, n, k, dtype=bf16, precision=None):
    """The arrays are never touched, and so take no memory."""
    return posing.pose(*request(np.empty((m, k), dtype), np.empty((n, k), dtype).T), (None, precision)).problem


def drawn(count):
    sizes = 2 ** np.random.default_rng(0).uniform(7, 15, (count, 2)) // (step := np.resize([8, 64, 256], (count, 1)))
    return [(int(n), int(k)) for n, k in np.maximum(sizes, 1) * step]


@pytest.mark.parametrize(("n", "k"), [(4096, 4096), *(pytest.param(*x, marks=pytest.mark.slow) for x in drawn(40))])
def test_all_m_together_need_at_most_16_kernels(n, k):
    problems = (problem(m, n, k) for m in (*range(1, 130, 4), *range(16, 4097, 16)))
    assert len({program for each in problems for program in selection.best(each, H100).programs(each, H100)}) <= 16


@pytest.mark.parametrize(
    "size", [(16384, 16384, 16384), (2304, 2304, 4096), (1440, 1440, 65536), (16, 64, 2**20)], ids=str
)
@pytest.mark.parametrize(("dtype", "precision"), [(bf16, None), (f32, "3xtf32"), (np.float64, None)], ids=str)
def test_no_operator_takes_more_than_64_mib_of_scratch(size, dtype, precision):
    posed = problem(*size, dtype, precision)
    for operator in selection.ranked(posed, H100):
        assert operator._launches(posed, H100.arch, H100.sms).scratch_offsets[-1] <= 64 * 2**20


@pytest.mark.parametrize(
    ("batch", "m", "n", "axes"),
    [
        ((), 46400, 46400, [0]),
        ((), 46400, 46400, [0, 1, None]),
        ((), 2**24, 128, [0]),
        ((64,), 4096, 4096, [0]),
        ((40, 50), 1000, 1000, [(0, 2), (1, 3)]),
    ],
    ids=str,
)
@pytest.mark.parametrize("dtype", [bf16, np.float64], ids=str)
def test_nor_does_a_reduction_of_a_huge_product(batch, m, n, axes, dtype):
    a, b = np.broadcast_to(np.empty(64, dtype), (*batch, m, 64)), np.empty((n, 64), dtype).T
    posed = posing.pose(*request(a, b, epilogue=lambda x: [x.sum(axis) for axis in axes]), (None, None)).problem
    ranked = selection.ranked(posed, H100)
    for operator in {x.design.scheduler: x for x in ranked[::-1]}.values():
        parts = [band.launches for band in operator._bands(posed, H100.arch, H100.sms)]
        assert max(x.scratch_offsets[-1] for x in parts) <= 64 * 2**20
        assert 1 < len(parts) < 1000


@pytest.mark.parametrize(("cc", "kind"), [(75, "sm75"), (80, "sm80"), (89, "sm80"), (100, "sm80"), (120, "sm80")])
def test_another_card_gets_the_general_kernel_compiled_for_it(cc, kind):
    device, posed = Simulator(arch=Arch(cc)), problem(4096, 4096, 4095, np.float16)
    operator = selection.proved(posed, device)[0]
    assert operator.metadata.operator_name.endswith(kind)
    for program in operator.programs(posed, device):
        assert f"for 'sm_{cc}'" in program.binary.log


def test_a_small_output_with_a_long_k_is_split():
    a, out = np.empty((256, 65536), bf16), np.empty((256, 256), bf16)
    assert "splitk" in ws.get_operators(ws.GemmArguments(a, a.T, out, f32))[0].metadata.operator_name

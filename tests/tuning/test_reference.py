"""The check that stands between an operator and winning."""

import numpy as np
import pytest

import warpsmith as ws
from tests.support import bf16, f16, f32
from warpsmith.tuning import judging, requests, shapes
from warpsmith.tuning.bench import Bench


class Case:
    """The test fills `out` from the exact `product`."""

    def __init__(self, gpu, dtype, out_dtype, precision=None, m=96, **options):
        a, b, out = np.empty((m, 256), dtype), np.empty((256, 64), dtype), np.empty((m, 64), out_dtype)
        workload = requests.workload(ws.matmul, a, b, out=out, precision=precision, **options)
        bench = Bench(workload, gpu)
        self.view = bench.on_host(bench.initial)
        self.judge, self.out = workload.judge(self.view), self.view(workload.written[0])[..., 0]
        self.a, self.b = (self.view(x)[..., 0].astype(np.float64) for x in workload.read[:2])
        self.product = self.a @ self.b.T

    def accepts(self, values):
        self.out[...] = values
        return self.judge(self.view).is_right


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "precision", "noise", "fault"),
    [
        (bf16, bf16, None, 1e-5, 5e-2),
        (f16, f16, None, 1e-5, 1e-2),
        (bf16, f32, None, 5e-6, 1e-3),
        (f32, f32, "tf32", 3e-3, 5e-2),
        (f32, f32, "3xtf32", 5e-6, 3e-4),
        (f32, f32, None, 5e-6, 3e-4),
        (np.float64, np.float64, None, 1e-14, 1e-10),
        (np.int8, np.int32, None, 0, 1),
        (np.uint8, np.int32, None, 0, 1),
    ],
)
def test_each_type_allows_its_rounding_and_no_one_wrong_element(fake, dtype, out_dtype, precision, noise, fault):
    case = Case(fake, dtype, out_dtype, precision)
    assert not case.judge(case.view).is_right  # nothing has been written
    assert case.accepts(case.product + noise)
    case.product[77, 5] += fault
    assert not case.accepts(case.product)


def test_int4_agrees_with_the_kernel_and_counts_both_values_in_a_byte(fake):
    case = Case(fake, np.int8, np.int32, "int4")
    assert case.accepts(ws.matmul(case.a.astype(np.int8), case.b.astype(np.int8).T, precision="int4"))
    assert not case.accepts(case.product)
    assert shapes.Matmul(m=2, n=3, k=32, dtype="i8", precision="int4").workload(fake).flops == 2 * 2 * 3 * 32


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("traced", "formula"),
    [
        (lambda v: ws.epilogue.where(v > 0, v + 5, v), lambda v: np.where(v > 0, v + 5, v)),
        (lambda v: ws.epilogue.log(v), np.log),
        (lambda v: ws.epilogue.exp(v * 6), lambda v: np.exp(v * 6)),
    ],
    ids=["jump", "nan", "overflow"],
)
def test_a_touchy_epilogue_is_not_blamed_on_the_operator(fake, traced, formula):
    case = Case(fake, f16, f16, m=2048, epilogue=traced)
    moved = case.product - 2e-4 * np.sign(case.product)
    assert ((moved > 0) != (case.product > 0)).any() and case.accepts(formula(moved))
    assert not case.accepts(formula(np.roll(case.product, 1, 0)))


def test_a_large_output_has_a_row_checked_in_every_tile(fake, monkeypatch):
    monkeypatch.setattr(judging, "MAX_ELEMENTS", 64)
    case = Case(fake, bf16, bf16, m=99)
    assert case.accepts(case.product)
    for rows in (slice(0, 1), *(slice(start, start + 16) for start in range(0, 96, 16)), slice(98, 99)):
        spoiled = case.product.copy()
        spoiled[rows, 63] += 1
        assert not case.accepts(spoiled)

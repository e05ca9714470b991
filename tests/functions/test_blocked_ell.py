"""Blocked-ELL by a dense matrix."""

from types import SimpleNamespace

import numpy as np
import pytest

import warpsmith as ws
from tests.forcing import forced, watched
from tests.support import Gpu, assert_exact, bf16, f16, f32, integers, laid_out, product
from warpsmith.arch import Arch
from warpsmith.operators import selection

slow, gpu = pytest.mark.slow, pytest.mark.gpu


def sparse(rows, entries, block, k, dtype=bf16):
    """Rows have from none to all of their entries, and what lies in the others' places must not count."""
    (height, width), random = block, np.random.default_rng(rows)
    values, across = integers(rows * height, entries * width, dtype=dtype), -(-k // width)
    columns, dense = np.full((rows, entries), -1, np.int32), np.zeros((rows * height, across * width))
    for row in range(rows):
        own, count = slice(row * height, (row + 1) * height), (entries - row) % (entries + 1)
        columns[row, :count] = random.permutation(across)[:count]
        for entry, column in enumerate(columns[row, :count]):
            dense[own, column * width : (column + 1) * width] = values[own, entry * width : (entry + 1) * width]
        values[own, count * width :] = 99 if values.dtype.kind == "i" else np.nan
    return values, columns, dense[:, :k]


def operand(device, values, columns, dense):
    return ws.sparse.blocked_ell(device.put(values), device.put(columns), dense.shape[1])


def offered(problem, cc):
    return selection.able(problem, SimpleNamespace(arch=Arch(cc)), True)


def on_card(cc):
    return forced(lambda problem, device: min(offered(problem, cc), key=lambda x: x.seconds(problem, device)))


@pytest.mark.parametrize(
    ("block", "dtype", "major", "cc", "precision"),
    [
        ((64, 64), bf16, "column", 90, None),
        ((24, 32), f16, "row", 90, None),
        ((16, 16), bf16, "column", 80, None),
        pytest.param((136, 128), bf16, "row", 90, None, marks=slow),
        pytest.param((5, 8), bf16, "row", 90, None, marks=slow),
        pytest.param((16, 16), bf16, "column", 90, None, marks=slow),
        pytest.param((32, 32), np.int8, "row", 90, None, marks=slow),
        pytest.param((16, 32), f32, "row", 90, "3xtf32", marks=slow),
        pytest.param((8, 4), f32, "column", 90, None, marks=slow),
        pytest.param((8, 6), np.float64, "column", 90, None, marks=slow),
        pytest.param((16, 16), f16, "row", 75, None, marks=slow),
    ],
)
def test_only_the_listed_blocks_count(device, block, dtype, major, cc, precision):
    arrays = *_, dense = sparse(4, 3, block, 4 * block[1] - 3, dtype)
    b = laid_out(integers(dense.shape[1], 37, dtype=dtype), major, 0)
    with on_card(cc), ws.simulator(sms=2):
        out = ws.matmul(operand(device, *arrays), device.put(b), precision=precision)
    assert_exact(device.get(out), product(dense, b))


def test_an_epilogue_and_a_strided_result(device):
    arrays = *_, dense = sparse(3, 2, (16, 32), 96)
    b, c, bias, whole = integers(96, 24), integers(48, 24), integers(48, 1), np.full((30, 50), 7, f32)
    whole, sums = device.put(whole), device.put(np.zeros(24, f32))
    named = {"c": device.put(c), "beta": 2, "bias": device.put(bias), "epilogue": lambda x: (x, x.sum(0))}
    ws.matmul(operand(device, *arrays), device.put(b), **named, out=(whole.T[:48, :24], sums))
    expected = np.full((50, 30), 7.0)
    expected[:48, :24] = product(dense, b) + 2 * c + bias
    assert_exact(device.get(whole).T, expected)
    assert_exact(device.get(sums), expected[:48, :24].sum(0))


def test_a_bad_column_is_no_block_and_a_repeated_one_adds(device):
    values, b = integers(16, 128), integers(64, 8)
    a = ws.sparse.blocked_ell(device.put(values), device.put(np.array([[1, -1, 2**40, 1]])), 64)
    expected = product(values[:, :32], b[32:]) + product(values[:, 96:], b[32:])
    assert_exact(device.get(ws.matmul(a, device.put(b))), expected)
    assert_exact(device.get(ws.matmul(a, device.put(b[:, 0].copy()))), expected[:, 0])


VALUES, COLUMNS, B = integers(24, 32), np.zeros((2, 2), np.int32), integers(64, 8)


@pytest.mark.parametrize(
    ("arguments", "b", "named", "error", "words"),
    [
        ((VALUES, COLUMNS.astype(f32), 64), B, {}, TypeError, "`columns` is f32"),
        ((VALUES[:23], COLUMNS, 64), B, {}, ValueError, "a whole block of `values`"),
        ((VALUES[:, :8], COLUMNS, 64), B, {}, ValueError, "multiple of 16 bytes"),
        ((VALUES, COLUMNS, 0), B, {}, ValueError, "`k` is the width"),
        ((VALUES, COLUMNS, 48), B, {}, ValueError, "K differs"),
        ((VALUES, COLUMNS, 64), integers(2, 64, 8), {}, ValueError, "must be one matrix"),
        ((VALUES, COLUMNS, 64), B.astype(np.int8), {}, TypeError, "quantised"),
        ((VALUES, COLUMNS, 64), B, {"epilogue": lambda x: x.sum(0)}, ValueError, "multiple of 16"),
        ((VALUES, COLUMNS, 64), B, {"out": VALUES[:, :8]}, ValueError, "overlap"),
    ],
)
def test_refusals(arguments, b, named, error, words):
    with pytest.raises(error, match=words):
        ws.matmul(ws.sparse.blocked_ell(*arguments), b, **named)


@gpu
@pytest.mark.parametrize(("block", "cc"), [((128, 128), 90), ((200, 96), 90), ((48, 16), 90), ((40, 24), 80)])
def test_every_configuration_on_a_ragged_problem_and_without_spills(block, cc):
    device, arrays = Gpu(), sparse(41, 35, block, 40 * block[1] - 8)
    a, b = operand(device, *arrays), integers(1100, arrays[2].shape[1]).T
    with watched(runs=False) as seen:
        ws.matmul(a, device.put(b))
    expected = product(arrays[2], b)
    for operator in offered(seen[0].problem, cc):
        with forced(lambda *_, operator=operator: operator):
            assert_exact(device.get(ws.matmul(a, device.put(b))), expected)
        assert not operator.programs(seen[0].problem, seen[0].device)[-1].resources.spilled_bytes

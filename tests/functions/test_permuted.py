"""`Permuted` operands and results of `matmul`."""

import numpy as np
import pytest

import warpsmith as ws
from tests.forcing import watched
from tests.support import assert_exact, bf16, f32, integers, product
from warpsmith.operators.hopper import WgmmaGemm


def stored(device, matrix, rows, columns, order):
    """`matrix` with its last two axes cut into `rows` and `columns`, and all its axes then laid out in `order`."""
    batch = matrix.ndim - 2
    array = matrix.reshape(*matrix.shape[:batch], *rows, *columns).transpose(order).copy()
    places = [order.index(axis) for axis in range(batch, len(order))]
    return ws.Permuted(device.put(array), places[: len(rows)], places[len(rows) :])


def matrix_of(device, x):
    array, named = device.get(x.array), x.rows + x.columns
    array = np.moveaxis(array, named, range(-len(named), 0))
    return array.reshape(*array.shape[: -len(named)], -1, np.prod(array.shape[-len(x.columns) :]))


LAYOUTS = {
    "0213": ((), (6, 4), (2, 16), (0, 2, 1, 3)),
    "20314": ((), (4, 6), (2, 2, 8), (2, 0, 3, 1, 4)),
    "batched 0213": ((2, 2), (24,), (32,), (0, 2, 1, 3)),
    "column-major": ((), (3, 8), (2, 16), (2, 0, 3, 1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("which", ["all", *(pytest.param(x, marks=pytest.mark.slow) for x in ("a", "b", "c", "out"))])
def test_each_argument(device, layout, which):
    batch, rows, columns, order = LAYOUTS[layout]
    shapes = {"a": (24, 32), "b": (32, 32), "c": (24, 32), "out": (24, 32)}
    plain = {name: integers(*batch, *shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    expected = product(plain["a"], plain["b"]) + plain["c"].astype(f32)
    given = {
        name: stored(device, x, ((4, 8) if rows[1:] else (32,)) if name == "b" else rows, columns, order)
        if which in (name, "all")
        else device.put(x)
        for name, x in plain.items()
    }
    with watched() as seen:
        out = ws.matmul(**given)
    assert out is given["out"]
    assert_exact(matrix_of(device, out) if which in ("out", "all") else device.get(out), expected)
    assert len(seen[0].operator.programs(seen[0].problem, seen[0].device)) == 1


def test_cuts_that_do_not_divide_each_other(device):
    a, b, order = integers(24, 48), integers(48, 32), (0, 2, 1, 3)
    out = stored(device, np.zeros((24, 32), bf16), (4, 6), (4, 8), order)
    ws.matmul(stored(device, a, (6, 4), (3, 16), order), stored(device, b, (2, 24), (2, 16), order), out=out)
    assert_exact(matrix_of(device, out), product(a, b))


def test_heads_of_any_length_come_by_tma(device):
    x, weight, bias = integers(3, 2, 19, 32), integers(64, 24), integers(24)
    with watched() as seen:
        result = ws.matmul(ws.Permuted(device.put(x), (0, -2), (1, -1)), device.put(weight), bias=device.put(bias))
    assert_exact(device.get(result), product(x.swapaxes(1, 2).reshape(57, 64), weight) + bias.astype(f32))
    assert type(seen[0].operator) is WgmmaGemm


def test_an_epilogue_that_reads_one_writes_one_and_reduces(device):
    a, b, gate, order = integers(24, 32), integers(32, 16), integers(1, 16), (0, 2, 1, 3)
    out, row = stored(device, np.zeros((24, 16), f32), (4, 6), (2, 8), order), stored(device, gate, (), (4, 4), (1, 0))
    _, sums = ws.matmul(
        stored(device, a, (2, 12), (2, 16), order),
        device.put(b),
        epilogue=lambda x: (x * row, ws.epilogue.sum(x, axis=1)),
        out=(out, None),
    )
    assert_exact(matrix_of(device, out), product(a, b) * gate.astype(f32))
    assert_exact(device.get(sums), product(a, b).sum(1))


def test_a_result_of_quantised_weights(device):
    a, weight = integers(24, 32), integers(16, 32, dtype=np.int8).T
    out = stored(device, np.zeros((24, 16), bf16), (4, 6), (2, 8), (0, 2, 1, 3))
    ws.matmul(device.put(a), device.put(weight), out=out)
    assert_exact(matrix_of(device, out), product(a, weight))


def test_beside_a_gather_and_a_list(device):
    a, b, index = integers(24, 32), integers(32, 16), np.array([5, 0, 9], np.int32)
    permuted, weight = stored(device, a, (2, 12), (2, 16), (0, 2, 1, 3)), device.put(b)
    assert_exact(device.get(ws.matmul(permuted, ws.Indexed(weight, device.put(index), 1))), product(a, b[:, index]))
    assert_exact(device.get(ws.matmul(permuted, [weight, weight])), product(a, np.stack([b, b])))


def test_a_warm_call_tells_axes_apart(device):
    x, b = integers(2, 2, 2, 8), integers(16, 8)
    for rows, columns in [((0, 2), (1, 3)), ((2, 0), (1, 3))] * 2:
        a = ws.Permuted(device.put(x), rows, columns)
        assert_exact(device.get(ws.matmul(a, device.put(b))), product(matrix_of(device, a), b))


X, B = integers(2, 4, 4, 2), integers(8, 8)
A = ws.Permuted(X, (0, 2), (1, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ws.Permuted(X, "01", 2), TypeError, "`rows` must be an int or a tuple"),
        (lambda: ws.matmul(ws.Permuted(X, (0, 4), 1), B), ValueError, "must be its axes"),
        (lambda: ws.matmul(ws.Permuted(X, (0, 3), -1), B), ValueError, "none may come twice"),
        (lambda: ws.matmul(ws.Permuted(A, 0, 1), B), TypeError, "`a` must be a torch"),
        (lambda: ws.matmul(A, B[:4]), ValueError, "K differs"),
        (lambda: ws.matmul(A, B[0]), ValueError, "`a` is Permuted, and an operand is a vector"),
        (lambda: ws.matmul(A, B.astype(np.int8)), ValueError, "quantised"),
        (lambda: ws.matmul(A, B, batch_invariant=True), ValueError, "`batch_invariant`"),
        (lambda: ws.matmul(A, B, epilogue=lambda x: x.reshape(-1)), ValueError, "permutes or reshapes"),
        (lambda: ws.matmul(A, B, out=A), ValueError, "`out` overlaps `a`"),
        (lambda: ws.matmul(B, B, c=ws.Permuted(X, (2, 0), (1, 3)), out=A), ValueError, "`out` overlaps `c`"),
        (lambda: ws.gated_matmul(A, B, B), TypeError, "only `matmul` takes"),
        (lambda: ws.gated_matmul(B, A), TypeError, "`gate`"),
        (lambda: ws.grouped_matmul(A, B[None], np.array([8], np.int32)), TypeError, "only `matmul` takes"),
        (lambda: ws.grouped_matmul([A], [B]), TypeError, "Permuted"),
        (lambda: ws.conv1d(A, X[0]), TypeError, "only `matmul` takes"),
        (lambda: ws.einsum("ij,jk", A, B), TypeError, "takes plain arrays"),
        (lambda: ws.matmul_softmax(A, B), TypeError, "Permuted"),
        (lambda: ws.matmul(ws.Indexed(A, np.array([0], np.int32), 0), B), TypeError, "Permuted"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()

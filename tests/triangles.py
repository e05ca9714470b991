"""Products with a triangle, on exact inputs with NaN and infinity wherever they must not look."""

import numpy as np

import warpsmith as ws
from tests.forcing import forced
from tests.support import assert_exact, bf16, integers, laid_out, product
from warpsmith.operators import triangular

UNTOUCHED = 7


def inside(n, lower, diagonal=True):
    return np.tri(n, k=diagonal - 1, dtype=bool) if lower else np.tri(n, k=diagonal - 1, dtype=bool).T


def poisoned(matrix, kept):
    poison = np.where(np.indices(kept.shape).sum(0) % 2, np.nan, np.inf)
    return np.where(kept, matrix, poison).astype(matrix.dtype)


def placed(device, array, major):
    """Of the `major`s, "row" and "column" are aligned, "packed" may not be, and "strided" is contiguous nowhere."""
    if major == "strided":
        return device.put(np.repeat(array, 2, -1)[..., ::2])
    return device.put(array.copy() if major == "packed" else laid_out(array, major))


def rank_update(a, b=None):
    once = product(a, (a if b is None else b).swapaxes(-1, -2))
    return once if b is None else once + once.swapaxes(-1, -2)


def completed(routine, a, lower, unit=False):
    """The matrix that one triangle of `a` stands for."""
    n, a = a.shape[-1], a.astype(np.float64)
    strict = np.where(inside(n, lower, diagonal=False), a, 0)
    diagonal = np.where(np.eye(n, dtype=bool), 1 if unit else a, 0)
    return strict + diagonal + (strict.swapaxes(-1, -2) if routine == "symm" else 0)


def check(device, routine, n, k, dtype=bf16, lower=True, majors=("row",) * 3, batch=(), scaled=False, **options):
    """`n` is the triangle's side, and `k` the other extent. `majors` are those of `a`, `b` and `out`."""
    is_update, is_left = routine in ("syrk", "syr2k"), options.get("side", "left") == "left"
    b = integers(*batch, *((n, k) if is_left else (k, n)), dtype=dtype, seed=1)
    if is_update:
        operands = [integers(*batch, n, k, dtype=dtype), b][: 1 + (routine == "syr2k")]
        expected, written = rank_update(*operands), inside(n, lower)
    else:
        unit = options.get("unit_diagonal", False)
        operands = [poisoned(integers(*batch, n, n, dtype=dtype), inside(n, lower, not unit)), b]
        whole = completed(routine, operands[0], lower, unit)
        expected, written = product(whole, b) if is_left else product(b, whole), np.ones(b.shape[-2:], bool)
    out_dtype = options.pop("out_dtype", dtype)
    if scaled:
        c = integers(*expected.shape, dtype=out_dtype, seed=2)
        expected = 2 * expected - 3 * c.astype(np.float64)
        options |= {"alpha": 2, "beta": -3, "c": placed(device, poisoned(c, written), majors[2] or "row")}
    out = majors[2] and placed(device, np.full(expected.shape, UNTOUCHED, out_dtype), majors[2])
    given = [placed(device, x, major) for x, major in zip(operands, majors, strict=False)]
    actual = getattr(ws, routine)(*given, lower=lower, out=out, out_dtype=out_dtype, **options)
    assert_exact(device.get(actual), np.where(written, expected, UNTOUCHED if majors[2] else 0))


def operators(problem, cc=90):
    """All that the model chooses among. An H100 and the simulator run an older card's very source."""
    hopper = triangular.of_family(triangular.WgmmaTriangular, problem, cc, every=False)
    return hopper or triangular.of_family(triangular.GeneralTriangular, problem, cc, every=False)


def each_operator(cc=90):
    """A loop whose body runs once under each of the `operators` of the call that it makes. It yields a list that comes
    to hold the operator and its programs."""
    done, count = 0, 1
    while done < count:
        ran = []

        def choose(problem, device, done=done, ran=ran):
            nonlocal count
            count = len(able := operators(problem, cc))
            ran += able[done], able[done].programs(problem, device)
            return able[done]

        with forced(choose):
            yield ran
        done += 1

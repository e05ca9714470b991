"""Contractions of two arrays."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..operators import views
from ..operators.controls import GemmControls
from ..operators.conv_problem import offer_of
from ..operators.matrices import broadcast, merged
from ..operators.modes import Mode
from ..operators.nested import Matrix, nested
from ..operators.problem import GemmProblem, shapes_of
from ..runtime.frameworks import BY_TYPE
from ..runtime.overlap import Argument
from .calls import call
from .described import Described
from .matmul import request
from .posing import Options, Posed, pose
from .recipes import Recipe
from .subscripts import subscripts

_ADVICE = "They are matched from the last axis, as in NumPy"


def einsum(
    spec: str,
    a: Any,
    b: Any,
    *,
    out: Any = None,
    out_dtype: Any = None,
    c: Any = None,
    alpha: Any = None,
    beta: Any = None,
    bias: Any = None,
    activation: str | None = None,
    precision: str | None = None,
) -> Any:
    """`activation(alpha * numpy.einsum(spec, a, b) + beta * c + bias)`, as one GEMM on the arrays where they lie.

    `a` and `b` are both bf16, f16, f32 or f64, or each int8 or uint8, with any strides. A new result is row-major.
    `c`, `bias`, and an `alpha` or a `beta` that is an array, broadcast to the result. The rest is as in `matmul`.
    """
    recipe, given = request(a, b, out, c, alpha, beta, bias, activation)
    return call(_contraction(recipe), given, (spec, out_dtype, precision))


class Contraction(Recipe):
    """Its options begin with the `spec`."""


@lru_cache(maxsize=256)
def _contraction(plain: Recipe) -> Contraction:
    return Contraction(**vars(plain))


class _Plain(Described):
    def _argument(self, label: str, slot: int, x: Any) -> Argument:
        if not BY_TYPE[type(x)]:
            raise TypeError(f"`{label}` is a {type(x).__name__}, and `einsum` takes plain arrays; use `matmul`")
        return super()._argument(label, slot, x)


@pose.register
def _pose(recipe: Contraction, given: tuple[Any, ...], options: Options) -> Posed:
    """An axis of the result is M if only `a` moves along it, N if only `b` does, and otherwise a batch's."""
    (spec, out_dtype, precision), seen = options, _Plain(recipe, given)
    a, b, inputs = seen.arguments[0], seen.arguments[1], seen.inputs
    names = subscripts(spec, a.array.shape, b.array.shape)
    frames = views.frames(recipe.graph, names.shape, shapes_of(inputs), _ADVICE)
    (out,) = seen.outputs(names.shape, frames, offer_of(a, b), out_dtype).values()
    if seen.encodings:
        raise TypeError(f"`out_dtype` is {out_dtype!r}, and `einsum` gives no scales; use `ws.quantize` on its result")

    read = {name: x for name, x in inputs.items() if isinstance(x, Argument)}
    strides = {x.label: _strides(x, own, x.array.shape) for x, own in ((a, names.a), (b, names.b))}
    strides |= {x.label: _strides(x, names.out, names.shape) for x in (*read.values(), out)}
    kept = sorted(names.out, key=lambda name: -abs(strides[out.label][name]))
    m = [name for name in kept if not strides[b.label][name]]
    n = [name for name in kept if not strides[a.label][name] and name not in m]
    k, batch = [name for name in names.extents if name not in kept], [name for name in kept if name not in m + n]
    matrices: dict[str, Matrix] = {}

    def matrix(x: Argument, rows: list[str], columns: list[str]) -> Argument:
        down, across, batches = (
            Mode(merged([names.extents[name] for name in mode], [strides[x.label][name] for name in mode]))
            for mode in (rows, columns, batch)
        )
        matrices[x.label], (extents, steps) = (down, across), zip(*batches.axes, strict=True)
        return x._replace(array=x.array._replace(shape=(down.extent, across.extent, *extents), strides=(0, 0, *steps)))

    problem = GemmProblem(
        matrix(a, m, k),
        {"b": matrix(b, n, k)},
        recipe.graph,
        {name: matrix(x, m, n) for name, x in read.items()},
        {name: x for name, x in inputs.items() if isinstance(x, int)},
        {"out": matrix(out, m, n)},
        False,
        GemmControls(precision),
    )
    return Posed(nested(problem, matrices, seen.device.arch), seen.framework, seen.device, seen.allocators)


def _strides(x: Argument, names: Sequence[str], shape: tuple[int, ...]) -> Counter[str]:
    """Along each name: 0 where it is broadcast, and for a diagonal the sum of its axes'."""
    strides = Counter[str]()
    for name, stride in zip(names, broadcast(x.array, shape).strides, strict=True):
        strides[name] += stride
    return strides

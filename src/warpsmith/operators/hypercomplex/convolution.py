"""A convolution of quaternions as their GEMM, on patches and a filter that the loaders unfold where they lie."""

from dataclasses import replace

from ...parts.unfolded import Digit
from ...runtime.overlap import Argument
from ...runtime.program import Array
from ..geometry import Shapes
from ..matrices import broadcast
from ..nests import Loop, Nest, Role
from ..unfoldings import Unfolding
from .problem import HypercomplexProblem


def lowered(problem: HypercomplexProblem, shapes: Shapes) -> HypercomplexProblem:
    """From one whose arrays still have their four axes. Each of the GEMM's rows is a pixel, and each column a feature.

    An element is a whole 16-byte copy, so no layout needs packing first, as a real convolution's may.
    """
    nest, (features, channels, *_), unfoldings = Nest(), shapes.filter, {}
    nest.channels(channels, features, 1)
    for axis, (window, pixels) in enumerate(zip(shapes.windows[::-1], shapes.output[:1:-1], strict=True)):
        nest.forward(axis, window, pixels)
    nest.pixels.append(Loop(Digit("n", shapes.input[0]), {"n": 1}, image={"n": 1}))

    def matrix(x: Argument, role: Role = "image") -> Argument:
        array = broadcast(x.array, shapes.output) if role == "image" else x.array
        axes = zip("kcyx" if role == "filter" else "nchw", zip(array.shape, array.strides, strict=True), strict=True)
        unfolding = Unfolding(x, dict(axes), nest.modes(role), nest.origins[role])
        if 0 in unfolding.shape:
            return x._replace(array=Array(0, array.dtype, unfolding.shape, (0, 1, 0)))
        if not unfolding.plain():
            unfoldings[x.label] = unfolding
        return x._replace(array=unfolding.as_matrix())

    inputs, outputs = ({name: matrix(x) for name, x in side.items()} for side in (problem.inputs, problem.outputs))
    a, weights = matrix(problem.a, "patches"), {"b": matrix(problem.b, "filter")}
    return replace(problem, a=a, weights=weights, inputs=inputs, outputs=outputs, unfoldings=unfoldings)

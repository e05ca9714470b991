"""A convolution of quaternions as their GEMM, on patches and a filter that the loaders unfold where they lie."""

from ...parts.unfolded import Digit
from ...runtime.overlap import Argument
from ..geometry import Shapes
from ..nests import Loop, Nest, Role
from ..unfoldings import Unfolding

_AXES = {"patches": "nchw", "filter": "kcyx", "image": "nchw"}


def unfolded(shapes: Shapes, role: Role, x: Argument) -> Unfolding:
    """`x` has the four axes of its `role`. Each of the GEMM's rows is a pixel, and each column a feature."""
    nest, (features, channels, *_) = Nest(), shapes.filter
    nest.channels(channels, features, 1)
    for axis, (window, pixels) in enumerate(zip(shapes.windows[::-1], shapes.output[:1:-1], strict=True)):
        nest.forward(axis, window, pixels)
    nest.pixels.append(Loop(Digit("n", shapes.input[0]), {"n": 1}, image={"n": 1}))
    axes = dict(zip(_AXES[role], zip(x.array.shape, x.array.strides, strict=True), strict=True))
    return Unfolding(x, axes, nest.modes(role), nest.origins[role])

"""cuDNN as a convolution's peer, through torch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ..operators.conv_problem import ConvProblem
from ..runtime.overlap import Argument
from .conv_signatures import with_every_stride
from .peers import peer_name, torch_settings
from .workload import Peer, View


def cudnn(problem: ConvProblem) -> Peer:
    """It computes the bare convolution, in the operands' type. Its name says what that leaves out."""
    element, stored = problem.a.array.dtype, problem.stored
    omitted = {
        f"in {element.name}": stored and stored.array.dtype is not element,
        "no prologue": problem.prologue,
        "no epilogue": len(problem.graph.nodes) > 1 or not stored or problem.outputs.keys() != {stored.label},
        "no gather": problem.indices,
    }
    name = peer_name("cuDNN", {**omitted, "padded beforehand": _is_uneven(problem)})
    return Peer(name, partial(_bind, problem), not any(omitted.values()), partial(_store, problem))


def _bind(problem: ConvProblem, torch: Any, view: View) -> Callable[[], object]:
    """One spatial axis becomes two, as torch would otherwise copy a channels-last image."""
    shapes, windows, flat = problem.shapes, problem.windows, len(problem.windows) == 1

    def tensor(x: Argument) -> Any:
        if table := problem.indices.get(x.label):
            return view(x)[view(table).long()].movedim(-1, 1)
        return view(x).as_strided(*with_every_stride(x.array)[2:])

    def each(numbers: Any, neutral: int) -> list[int]:
        return [*[neutral] * flat, *numbers]

    a, b = tensor(problem.a), tensor(problem.b)
    if not a.is_floating_point():
        raise TypeError("torch has no convolution of integers on a GPU")
    a, b = (x.unsqueeze(2) if flat else x for x in (a, b))
    if _is_uneven(problem) and problem.direction != "dgrad":
        a = torch.nn.functional.pad(a, [n for x in windows[::-1] for n in (x.before, x.after)])
    stride, dilation = each((x.stride for x in windows), 1), each((x.dilation for x in windows), 1)
    steps = stride, each((0 if _is_uneven(problem) else x.before for x in windows), 0), dilation
    axes = zip(shapes.input[2:], shapes.output[2:], windows, strict=True)
    unreached = each((n + x.before + x.after - (outputs - 1) * x.stride - x.span for n, outputs, x in axes), 0)
    is_transposed = problem.direction == "dgrad"
    others = *steps, is_transposed, unreached if is_transposed else [0] * len(stride), problem.groups
    convolve = partial(torch.ops.aten.convolution, a, b, None, *others)
    if problem.direction == "wgrad":
        weight = a.new_empty(1).expand(*shapes.filter[:2], *each(shapes.filter[2:], 1))
        layout = torch.channels_last if a.dim() == 4 else torch.channels_last_3d
        weight = weight.clone(memory_format=layout if a.stride(1) == 1 else torch.contiguous_format)
        convolve = partial(torch.ops.aten.convolution_backward, b, a, weight, None, *others, [False, True, False])

    def call() -> Any:
        with torch_settings(torch, problem.controls.precision):
            return convolve()[1] if problem.direction == "wgrad" else convolve()

    return call


def _store(problem: ConvProblem, view: View, result: Any) -> None:
    assert problem.stored is not None
    if _is_uneven(problem) and problem.direction == "dgrad":
        result = result[..., *(slice(x.before, -x.after or None) for x in problem.windows)]
    view(problem.stored).copy_(result.squeeze(2) if len(problem.windows) == 1 else result)


def _is_uneven(problem: ConvProblem) -> bool:
    return any(x.before != x.after for x in problem.windows)

"""A GEMM whose matrices have nested modes, as those of a contraction do. The GEMM's own operators run it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from itertools import islice
from math import prod
from string import ascii_letters
from typing import Any

from ..arch import Arch
from ..dtypes import f64
from ..lang import ceil_div
from ..lang.tma import ALIGNMENT
from ..parts.nested_loader import REACH, Nested
from ..parts.unfolded import Digit
from ..runtime.frameworks import Device
from ..runtime.overlap import Argument
from ..runtime.program import Array
from . import selection
from .builtin_operator import BuiltinOperator
from .forms import Form
from .general import GeneralGemm
from .hopper import WgmmaGemm
from .limits import check
from .matrices import TMA_MODES
from .modes import BLOCK, Mode, arranged
from .plans import LINE
from .problem import GemmProblem
from .unfoldings import Unfolding

Matrix = tuple[Mode, Mode]
"""Its rows and its columns."""

_LETTERS = ascii_letters.replace("n", "")
"""An axis of that name would make the tensor an image."""
_MOST_OVERHANG = 3.0
"""Beyond so many times the work, the general kernel is faster without blocks."""


@dataclass(frozen=True)
class NestedProblem(GemmProblem):
    whole: Mapping[str, Array] = field(default_factory=dict)
    """By label, the arrays that have stand-ins or another order here, as they lie in memory."""
    by_tma: bool = True
    """Whether the wgmma kernel can read the operands."""

    def uses(self, fresh: set[int]) -> tuple[list[Argument], list[Argument], list[Argument]]:
        written, read, alike = (
            [x._replace(array=self.whole.get(x.label, x.array)) for x in xs] for xs in super().uses(fresh)
        )
        return written, read, alike


def nested(problem: GemmProblem, given: Mapping[str, Matrix], arch: Arch) -> GemmProblem:
    """`given` has the true modes of some arrays, by label. Of those, `problem` has only the shapes and the batches."""
    check(problem)
    if problem.is_empty:
        return problem
    form = Form.of_kinds(problem.kinds, problem.stored, problem.out_format, problem.controls.precision)
    if WgmmaGemm.of_form(form, None, arch.cc, every=False):
        boxed = _Lowering(problem, given, by_tma=True).gemm()
        padded, least = (prod(ceil_div(n, BLOCK) for n in x.size[:3]) for x in (boxed, problem))
        if boxed.by_tma and padded <= _MOST_OVERHANG * least:
            return boxed
    return _Lowering(problem, given, by_tma=False).gemm()


class _Lowering:
    def __init__(self, problem: GemmProblem, given: Mapping[str, Matrix], by_tma: bool) -> None:
        self.problem, self.by_tma, a, b = problem, by_tma, problem.a, problem.b
        others = *problem.inputs.values(), *problem.outputs.values()
        self.arrays = {x.label: x.array for x in (a, b, *others)}
        self.stored = {label: _modes_of(x, given.get(label)) for label, x in self.arrays.items()}
        self.modes = {label: list(x) for label, x in self.stored.items()}
        self.changed, self.unfoldings = set(given), dict[str, Unfolding]()

        # Scales, tables and partial results keep the order that the caller gave.
        if not (problem.encodings or problem.indices or any(x.is_listed for x in self.arrays.values())):
            self._arrange({x.label: 1 for x in sorted((a, b), key=lambda x: -x.array.shape[0])}, {})
            if not (problem.out_format or problem.graph.reduces):
                for mode, operand in enumerate((a, b)):
                    self._arrange({operand.label: 0}, {x.label: mode for x in others})

    def gemm(self) -> NestedProblem:
        problem = self.problem
        own: dict[str, Any] = {x.name: getattr(problem, x.name) for x in fields(problem)} | {
            "a": self._lowered(problem.a),
            "weights": {name: self._lowered(x) for name, x in problem.weights.items()},
            "inputs": {name: self._lowered(x, is_input=True) for name, x in problem.inputs.items()},
            "outputs": {name: self._lowered(x) for name, x in problem.outputs.items()},
            "unfoldings": self.unfoldings,
        }
        by_tma = all(self._suits_tma(x.label) for x in (problem.a, problem.b) if x.label in self.unfoldings)
        return NestedProblem(**own, whole={label: self._whole(label) for label in self.changed}, by_tma=by_tma)

    def _arrange(self, operands: dict[str, int], others: dict[str, int]) -> None:
        """One of M, N and K. Each array that has it comes with which of its own modes that is."""
        places, out = operands | others, self.problem.stored
        shared = {label: self.modes[label][i] for label, i in places.items()}
        sizes = {x: self.arrays[x].dtype.itemsize for x in places if x in operands or (out and x == out.label)}
        for label, mode in arranged(shared, list(operands), sizes, self.by_tma).items():
            self.modes[label][places[label]] = mode
            self.changed |= {label} if mode != shared[label] else set()

    def _lowered(self, x: Argument, is_input: bool = False) -> Argument:
        """It is left to the GEMM's own loaders if it is a strided matrix, unless they would have to permute a copy."""
        if x.label not in self.changed:
            return x
        matrix = _unfolding(x, *self.modes[x.label])
        matrix = matrix.without_repeats() if is_input else matrix
        if (plain := matrix.plain()) and len(plain.shape) <= TMA_MODES and 1 not in plain.strides[2:]:
            return x._replace(array=plain)
        self.unfoldings[x.label] = matrix = replace(matrix, kind=Nested)
        return x._replace(array=matrix.as_matrix())

    def _suits_tma(self, label: str) -> bool:
        (start, end), is_boxed = self._whole(label).reach(), all(x.is_boxed for x in self.modes[label])
        return is_boxed and self.unfoldings[label].is_aligned and start == 0 and end <= REACH * ALIGNMENT

    def _whole(self, label: str) -> Array:
        array, (rows, columns) = self.arrays[label], self.stored[label]
        shape, strides = zip(*rows.axes, *columns.axes, strict=True)
        return array._replace(shape=shape + array.shape[2:], strides=strides + array.strides[2:])


def _modes_of(array: Array, given: Matrix | None) -> Matrix:
    """A mode that is broadcast, or that of an empty array, is not nested."""
    rows, columns = (
        given[i] if given and given[i].extent == n and 0 not in array.shape else Mode([(n, array.strides[i])])
        for i, n in enumerate(array.shape[:2])
    )
    return rows, columns


def _unfolding(x: Argument, rows: Mode, columns: Mode) -> Unfolding:
    """An axis has a digit of its own name, and before those, one that is fixed if it is in a block."""
    letters, axes, modes = iter(_LETTERS), dict[str, tuple[int, int]](), list[tuple[Digit, ...]]()
    strip = LINE // x.array.dtype.itemsize
    for mode in (rows, columns, Mode(list(zip(x.array.shape[2:], x.array.strides[2:], strict=True)))):
        names = list(islice(letters, len(mode.axes)))
        axes |= zip(names, mode.axes, strict=True)
        block = [Digit(f"{name}'", n, ((name, 1),), is_fixed=True) for name, n in zip(names, mode.block, strict=False)]
        runs = zip(names, mode.runs, strict=True)
        modes.append((*block, *(Digit(name, ceil_div(axes[name][0], n), ((name, n),)) for name, n in runs)))
        if mode.block and mode.axes[0][1] == 1:
            strip = min(strip, mode.block[0])
    return Unfolding(x, axes, tuple(modes), strip=strip)


@selection.able.register
def _able(problem: NestedProblem, device: Device, every: bool) -> Sequence[BuiltinOperator[Any]]:
    operands = [problem.unfoldings.get(x.label) for x in (problem.a, problem.b)]
    if problem.by_tma:
        operators = selection.able.dispatch(GemmProblem)(problem, device, every)
    else:
        general = GeneralGemm.of_form(Form.of(problem, problem.stored), None, device.arch.cc, every)
        operators = [x for x in general if not x.objection(problem)]
    return [x for x in operators if all(map(partial(_has_room, x), operands, x.design.tile_shape))] or operators


def _has_room(operator: Any, operand: Unfolding | None, rows: int) -> bool:
    """In its registers, for the place of each box or vector in a tile of so many `rows`. The others spill."""
    if not operand:
        return True
    is_small = operator.config.accumulator_registers <= 64
    if isinstance(operator, GeneralGemm):
        return bool(is_small or (operand.is_aligned and operand.dtype is not f64))
    takes_few_boxes = not operand.modes[0][0].is_fixed or rows % BLOCK == 0 or BLOCK % rows == 0
    return takes_few_boxes and (is_small or not operator.config.converts)

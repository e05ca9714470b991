"""What the host knows of an `Unfolded` matrix: whether it is an ordinary one after all, and how to pass or copy it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import gcd, prod
from typing import Any

from ..dtypes import DType
from ..lang import TensorType, ceil_div
from ..lang.tma import ALIGNMENT
from ..parts import Prologue, Unfolded
from ..parts.unfolded import Digit, Rule, Step
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .matrices import merged
from .plans import LINE, Passed
from .symbols import divisor, holds, minimum, typical

Axes = Mapping[str, tuple[int, int]]
"""Each one's extent and stride, by its letter."""


@dataclass(frozen=True)
class Unfolding:
    """Its fields are those of `Unfolded` and of its `Rule`."""

    source: Argument
    """Only its label, its slot, its address and its type count."""
    axes: Axes
    modes: tuple[tuple[Digit, ...], ...] = ()
    origin: Mapping[str, int] = field(default_factory=dict)
    table: Unfolding | None = None
    strip: int = 0
    prologue: Prologue | None = None
    """Its scale and its bias are `Unfolding`s too."""
    copy_of: Unfolding | None = None
    """The source is scratch memory, which is first to be filled with the packed rows of this."""
    kind: type[Unfolded] = Unfolded

    @property
    def dtype(self) -> DType:
        return self.source.array.dtype

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(prod(digit.extent for digit in mode) for mode in self.modes)

    @property
    def packed_shape(self) -> tuple[int, int, int]:
        """Long rows are whole cache lines, which TMA reads fastest."""
        rows, columns, batches = self.shape
        unit = (LINE if typical(columns) * self.dtype.itemsize > 8 * LINE else ALIGNMENT) // self.dtype.itemsize
        return rows, ceil_div(columns, unit) * unit, batches

    @property
    def distinct(self) -> float:
        """The share of its elements that are not repeats of others."""
        return minimum(prod(extent for extent, _ in self.axes.values()) / prod(self.shape), 1.0)

    @cached_property
    def checked(self) -> str:
        extents = {
            axis: extent for axis, (extent, _) in {**self.axes, **(self.table.axes if self.table else {})}.items()
        }
        return "".join(axis for axis, extent in extents.items() if not self._stays_within(axis, extent))

    @cached_property
    def contiguous_mode(self) -> int | None:
        rule = Rule("", self.modes)
        modes = [rule.mode_along(axis) for axis, (_, stride) in self.axes.items() if stride == 1]
        return next((mode for mode in (1, 0) if mode in modes), None)

    @cached_property
    def vector(self) -> int:
        if self.contiguous_mode is None:
            return 1
        first, size = self.modes[self.contiguous_mode][0], self.dtype.itemsize
        axis = first.moves[0][0]
        steps = [x for name, step in self._steps(axis).items() if name != first.name for x in _each(step)]
        others = [stride for name, (_, stride) in self.axes.items() if name != axis]
        counts = (self.axes[axis][0], first.extent, self.origin.get(axis, 0), *steps, *others)
        return max(divisor(ALIGNMENT, self.source.array.address, *(n * size for n in counts)) // size, 1)

    @property
    def is_aligned(self) -> bool:
        """Whether it can be read 16 bytes at a time."""
        return self.vector * self.dtype.itemsize == ALIGNMENT

    @property
    def is_walked(self) -> bool:
        """Whether it is an image that TMA would read in im2col mode."""
        return "n" in self.axes and not self.plain()

    def reach(self, axis: str) -> tuple[int, int]:
        """The least coordinate that the digits give along it, and the greatest."""
        low = high = self.origin.get(axis, 0)
        digits, steps = [digit for mode in self.modes for digit in mode], self._steps(axis)
        for digit in (x for x in digits if x.name in steps and not x.phase):
            if isinstance(step := steps[digit.name], tuple):
                ends = list(step)
                for tap in (x for x in digits if x.phase == digit.name):
                    ends += (at + steps[tap.name] * max(n - 1, 0) for at, n in zip(step, tap.counts, strict=True))
                low, high = low + min(ends), high + max(ends)
            elif step < 0:
                low += step * (digit.extent - 1)
            else:
                high += step * (digit.extent - 1)
        return low, high

    def plain(self) -> Array | None:
        """The same elements as a strided (rows, columns, batch) matrix, if they are one."""
        moves: list[list[list[Any]]] = [
            [[(step, self.axes[axis][1]) for axis, step in x.moves if axis in self.axes] for x in mode]
            for mode in self.modes
        ]
        is_uneven = any(isinstance(step, tuple) for mode in moves for digit in mode for step, _ in digit)
        is_shifted = any(self.origin.get(axis) for axis in self.axes)
        if self.table or self.prologue or self.kind is not Unfolded or is_uneven or is_shifted or self.checked:
            return None
        rows, columns, batch = (
            merged([x.extent for x in mode][::-1], [sum(step * stride for step, stride in x) for x in own][::-1])
            for mode, own in zip(self.modes, moves, strict=True)
        )
        if len(rows) > 1 or len(columns) > 1:
            return None
        shape, strides = zip(*rows, *columns, *batch, strict=True)
        return self.source.array._replace(shape=shape, strides=strides)

    def as_matrix(self) -> Array:
        """For planning. If it is not `plain`, this has its shape and is as well aligned, but nothing lies there."""
        if plain := self.plain():
            return plain
        others = (typical(stride) for _, stride in self.axes.values() if stride != 1)
        pitch = gcd(LINE // self.dtype.itemsize, *others) if self.is_aligned else 3
        strides = (1 if self.contiguous_mode == mode else 2 * LINE + pitch for mode in (0, 1))
        return Array(0, self.dtype, self.shape, (*strides, 0))

    def transposed(self) -> Unfolding:
        return replace(self, modes=(self.modes[1], self.modes[0], self.modes[2]))

    def without_repeats(self) -> Unfolding:
        """For an array that is broadcast or reduced. No digit can overrun an axis along which all is alike."""
        return self if self.table else replace(self, axes={axis: x for axis, x in self.axes.items() if x[1] != 0})

    def follows(self, digit: Digit) -> bool:
        """Whether that digit leads to other elements. In a reduction's output, one that does not is reduced."""
        return any(axis in self.axes for axis, _ in digit.moves)

    def as_reduction(self) -> Array:
        """As `as_matrix`. Tiles reduce its rows, or its columns, only where all their digits are to be reduced."""
        return Array(0, self.dtype, self.shape, (*(int(any(map(self.follows, x))) for x in self.modes[:2]), 1))

    def folding(self, partials: Argument) -> tuple[Unfolding, Unfolding]:
        """For a reduction's output: those partial results as a matrix of (result, term), and itself as its results."""
        axes, kept, reduced = {}, list[Digit](), list[Digit]()
        for i, (digits, extent, stride) in enumerate(zip(self.modes, *partials.array[2:], strict=True)):
            for digit in digits if self.as_reduction().strides[i] else [Digit("MN"[i], extent)]:
                axes[digit.name], stride = (digit.extent, stride), stride * digit.extent
                (kept if self.follows(digit) else reduced).append(digit._replace(is_fixed=False))
        modes = (tuple(x._replace(moves=((x.name, 1),)) for x in digits) for digits in (kept, reduced, ()))
        return Unfolding(partials, axes, tuple(modes)), replace(self, modes=(tuple(kept), (), ()))

    def packed(self) -> Unfolding:
        """A `plain` copy. Batches that are alike share one matrix."""
        differing = tuple(digit for digit in self.modes[2] if digit.moves)
        original = replace(self, modes=(*self.modes[:2], differing))
        (rows, pitch, batches), columns = original.packed_shape, self.shape[1]
        steps = {x.name: (("l", prod(y.extent for y in differing[:i])),) for i, x in enumerate(differing)}
        batch = tuple(x._replace(moves=steps.get(x.name, ())) for x in self.modes[2])
        modes = (Digit("R", rows, (("r", 1),)),), (Digit("C", columns, (("c", 1),)),), batch
        return original.copied({"r": (rows, pitch), "c": (columns, 1), "l": (batches, rows * pitch)}, modes=modes)

    def copied(self, axes: Axes, **others: Any) -> Unfolding:
        """Its packed rows, seen with these axes."""
        return Unfolding(
            self.source._replace(array=self.source.array._replace(address=0)), axes, copy_of=self, **others
        )

    def passed(self, dtype: DType | None = None) -> Unfolded:
        """As a kernel's argument, which may see its elements as `dtype`."""
        letters, free = (
            "".join(self.axes),
            {x.name: (x.extent, 0) for mode in self.modes for x in mode if not x.is_fixed},
        )
        contiguous = "" if self.contiguous_mode is None else self.modes[self.contiguous_mode][0].moves[0][0]
        rule = Rule(
            letters,
            tuple(tuple(x if x.is_fixed else x._replace(extent=None) for x in mode) for mode in self.modes),
            tuple((axis, at) for axis, at in self.origin.items() if at),
            self.checked,
            "".join(self.table.axes if self.table else ""),
            self.strip,
        )
        return self.kind(
            self.as_tensor(contiguous, self.vector, dtype),
            replace(self, axes=free).as_tensor(broadcast="".join(free)),
            rule,
            self.table and self.table.as_tensor(),
            self.prologue and passed_prologue(self.prologue),
        )

    def as_tensor(
        self, contiguous: str = "", vector: int = 1, dtype: DType | None = None, broadcast: str = ""
    ) -> Passed:
        shape, strides = (tuple(x[i] for x in self.axes.values()) for i in (0, 1))
        promises = contiguous, broadcast, vector * self.dtype.itemsize, vector
        array = self.source.array._replace(shape=shape, strides=strides)
        return Passed(TensorType(dtype or self.dtype, "".join(self.axes), *promises), self.source._replace(array=array))

    def _stays_within(self, axis: str, extent: int) -> bool:
        walks = [(x.extent, step) for mode in self.modes for x in mode for along, step in x.moves if along == axis]
        if walks == [(extent, 1)] and not self.origin.get(axis):  # which is plain even of a symbol
            return True
        low, high = self.reach(axis)
        return low >= 0 and holds(high < extent)

    def _steps(self, axis: str) -> dict[str, Any]:
        """By the name of each digit that moves along it."""
        return {x.name: step for mode in self.modes for x in mode for along, step in x.moves if along == axis}


def passed_prologue(prologue: Prologue) -> Prologue:
    def passed(x: Unfolding) -> Passed:
        in_runs = replace(x, modes=((), (Digit("c", x.axes["c"][0], (("c", 1),)),), ()))
        return x.as_tensor("c" * (in_runs.contiguous_mode == 1), in_runs.vector)

    return Prologue(
        prologue.scale and passed(prologue.scale), prologue.bias and passed(prologue.bias), prologue.activation
    )


def _each(step: Step) -> tuple[int, ...]:
    return step if isinstance(step, tuple) else (step,)

"""From a convolution to a GEMM on `Unfolding`s of its tensors, and to the copies that those need first."""

from __future__ import annotations

from dataclasses import replace
from math import gcd, lcm, prod
from typing import Any

from ..dtypes import f32
from ..lang import ceil_div, tma
from ..parts import Prologue
from ..parts.conv_loaders import SPATIAL
from ..parts.unfolded import Digit, Mask, Places
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .conv_problem import ConvProblem
from .geometry import Window
from .nests import TAPS, Loop, Nest, Role, fixed
from .problem import GemmProblem
from .symbols import equal, typical
from .unfoldings import Unfolding

STRIPS = {128: 1.0, 64: 1.15, 32: 1.6, 16: 2.5}
"""By its bytes: what a byte costs, if TMA loads it in strips of that width."""
_COPYING = 1.5
"""How much longer a convolution takes if it has to copy its input first."""
_NARROW_BYTES = 32
"""A pixel of less is too short a run for any loader."""
_WIDE = 64
"""Features that fill a tile."""
_MASK = "is real"
_LONGEST_BLOCK = 128
"""And the widest fragment."""


def lowered(problem: ConvProblem, by_tma: bool) -> GemmProblem:
    """For the wgmma kernel, or else for the general one."""
    return problem.remembered(("lowered", by_tma), lambda: _Lowering(problem, by_tma).gemm())


def lowered_with_halo(problem: ConvProblem, taps: int) -> GemmProblem | None:
    """For a `HaloLoader` that serves so many, if one can."""

    def lower() -> GemmProblem | None:
        lowering = _Lowering(problem, by_tma=True)
        least = max(STRIPS) if problem.direction == "wgrad" else _NARROW_BYTES
        is_wide = lowering.strip * lowering.size >= least
        if problem.direction == "wgrad" and problem.out_format:  # a halo's columns change tap within a block
            return None
        if not (is_wide and lowering.nest.share_pixels(lowering.strip, taps)):
            return None
        gemm = lowering.gemm()
        # A reduction that keeps W would have partial results for the halo too.
        keeps_pixels = any(x.reduction and x.name in gemm.unfoldings for x in gemm.graph.outputs)
        return None if gemm.has_prologue or keeps_pixels or 0 in gemm.size else gemm

    return problem.remembered(("halo", taps), lower)


def is_beyond_tma(problem: GemmProblem) -> bool:
    """Whether a stride, a padding or a dilation is more than im2col mode can express."""
    patches = (problem.unfoldings.get(x.label) for x in (problem.a, problem.b))
    for x in (x for x in patches if x and x.is_walked):
        digits, spatial = {digit.name: digit for mode in x.modes for digit in mode}, [a for a in SPATIAL if a in x.axes]
        walk: list[Any] = [(x.origin.get(axis, 0), digits[axis].extent, digits[axis].moves[0][1]) for axis in spatial]
        taps = replace(x, modes=(tuple(digit for name, digit in digits.items() if name not in spatial),), origin={})
        if not tma.Im2colMap.can_walk(walk, [x.axes[a][0] for a in spatial], [taps.reach(a)[1] for a in spatial]):
            return True
    return False


def image_of(problem: ConvProblem, x: Argument, groups: int) -> Unfolding:
    """With no digits yet."""
    spatial, table = SPATIAL[: len(problem.windows)] + "n", problem.indices.get(x.label)
    first, channels, *others = zip(x.array.shape, x.array.strides, strict=True)
    if not table:
        return Unfolding(x, _grouped("c", channels, groups) | dict(zip(spatial, (*others[::-1], first), strict=True)))
    entries = dict(zip(spatial, zip(table.array.shape[::-1], table.array.strides[::-1], strict=True), strict=True))
    return Unfolding(x, _grouped("c", channels, groups) | {"i": first}, table=Unfolding(table, entries))


def prologue_of(problem: ConvProblem, groups: int) -> Prologue | None:
    def unfolded(x: Argument | None) -> Unfolding | None:
        return x and Unfolding(x, _grouped("c", (x.array.shape[0], x.array.strides[0]), groups))

    given = problem.prologue
    return given and Prologue(unfolded(given.scale), unfolded(given.bias), given.activation)


def unwritten(problem: ConvProblem, out: Argument) -> Argument:
    """It has the shape of what a quantised output stands for, and its table if it has one, but no memory."""
    shape = problem.shapes.result(problem.direction)
    shape = (out.array.shape[0], shape[1]) if out.label in problem.indices else shape
    return out._replace(array=Array(0, out.array.dtype, shape, (0,) * len(shape)))


class _Lowering:
    def __init__(self, problem: ConvProblem, by_tma: bool) -> None:
        self.problem, self.by_tma, self.nest, self.size = problem, by_tma, Nest(), problem.a.array.dtype.itemsize
        (k, c, *_), is_backward = problem.shapes.filter, problem.direction == "dgrad"
        self.channels, self.features = (c, k // problem.groups)[:: -1 if is_backward else 1]
        """Of one group: those that are summed over in the patches, and those of the image."""
        self.windows = problem.windows[::-1]
        self.pixels = (problem.shapes.input if is_backward else problem.shapes.output)[:1:-1]
        self.strips = {n // self.size: cost for n, cost in STRIPS.items() if by_tma or n == tma.ALIGNMENT}
        self.together, first = 1, self.windows[0]
        self.block = problem.out_format.block[1] if problem.out_format else 1
        """The result's channels that share a scale. They must be neighbouring columns of one batch."""
        is_narrow = problem.groups == 1 and 0 < self.channels * self.size < _NARROW_BYTES
        is_narrow = is_narrow and not (problem.direction == "wgrad" and problem.out_format)
        self.patches = (
            self._with_rows_as_channels()
            if is_narrow and not is_backward and first.size > 1 == first.dilation
            else self._as_stored()
        )
        images = Digit("n", problem.shapes.input[0])
        self.nest.pixels.append(Loop(images, {"n": 1}, image={"n": 1}))

    def gemm(self) -> GemmProblem:
        problem, is_wgrad, graph = self.problem, self.problem.direction == "wgrad", self.problem.graph
        if not is_wgrad:
            self._batch_pixels()
        a, b = self._readable_patches(), self._readable(self._seen(problem.b, "image" if is_wgrad else "filter"))
        a, b = (b.transposed(), a.transposed()) if is_wgrad else (a, b)
        inputs = {name: self._result(x).without_repeats() for name, x in problem.inputs.items()}
        encodings = problem.out_encodings
        outputs = {name: self._result(x) for name, x in problem.outputs.items() if name not in encodings}
        reduced = {name: outputs[name].without_repeats() for name, _, reduction in graph.outputs if reduction}
        whole = problem.shapes.result(problem.direction)
        mask = self._result(Argument(_MASK, problem.a.slot, Array(0, f32, whole, (0,) * len(whole))))
        if problem.reduces and mask.checked:
            graph, inputs[_MASK] = graph.masked(_MASK), replace(mask, kind=Mask)

        unfoldings = {(out := problem.outputs[name]).label: self._places(out) for name in encodings}

        def argument(label: str, x: Unfolding) -> Argument:
            if 0 in x.shape:
                return Argument(label, x.source.slot, Array(0, x.dtype, x.shape, (0, 1, 0)))
            if x.copy_of or not x.plain():
                unfoldings[label] = x
            is_scattered = label in reduced and label in unfoldings
            return Argument(label, x.source.slot, x.as_reduction() if is_scattered else x.as_matrix())

        left, right = argument("operand a", a), argument("operand b", b)
        read, written = ({name: argument(name, x) for name, x in side.items()} for side in (inputs, outputs | reduced))
        written = {name: written.get(name, x) for name, x in problem.outputs.items()}
        others = problem.scalars, written, problem.merges, problem.controls
        taps = () if 0 in a.shape else self.nest.taps
        return GemmProblem(
            left, {"b": right}, graph, read, *others, out_encodings=encodings, unfoldings=unfoldings, taps=taps
        )

    def _as_stored(self) -> Unfolding:
        """A tap's channels are padded to whole strips, or narrow groups are merged until they fill one."""
        problem, channels, groups = self.problem, self.channels, self.problem.groups
        most = min(max(STRIPS) // self.size // max(channels, 1), 2 * _WIDE // max(self.features, 1)) if channels else 1
        least, is_wgrad = self._fewest_together(), problem.direction == "wgrad"
        most = 1 if is_wgrad and problem.out_format else most
        costs = {
            (n, strip): cost
            * ceil_div(n * channels, strip)
            * strip
            / n
            * (_COPYING if groups > 1 and n * channels % strip else 1)
            for n in range(max(most // least, 1) * least, 0, -least)
            for strip, cost in self.strips.items()
            if groups % n == 0 and (n == least or n * channels % strip == 0)
        }
        self.together, self.strip = min(costs, key=costs.__getitem__)
        unit = self.strip
        if groups == 1 and all(x.size == 1 for x in self.windows):  # nothing follows the one tap
            self.strip, unit = max(self.strips), min(self.strips)
        if self.together > 1:
            self.nest.merged_channels(channels, self.features, groups, self.together, unit)
        else:
            unit = max(unit, self.block) if is_wgrad else unit
            self.nest.channels(ceil_div(channels, unit) * unit, self.features, groups)

        strides = self._strides_in_a_block()
        for axis, (window, pixels) in enumerate(zip(self.windows, self.pixels, strict=True)):
            if problem.direction != "dgrad":
                self.nest.forward(axis, window, pixels)
            elif strides:
                self.nest.backward_in_blocks(axis, window, pixels, strides[axis])
            else:
                self.nest.backward(axis, window, pixels)
        merged = groups // self.together
        return replace(image_of(problem, problem.a, merged), prologue=prologue_of(problem, merged))

    def _fewest_together(self) -> int:
        """The groups that make up whole blocks of a quantised image, or else all."""
        needed = 1 if self.problem.direction == "wgrad" else self.block // gcd(self.block, self.features)
        return self.problem.groups if self.problem.groups % needed else needed

    def _strides_in_a_block(self) -> list[int]:
        """Along each axis, if a data gradient has so few channels that it had better compute blocks of pixels."""
        is_narrow = self.problem.groups == 1 and self.features * self.size < _NARROW_BYTES
        is_irregular = any(x.dilation > 1 or x.stride > x.size for x in self.windows)
        if not is_narrow or is_irregular or self.problem.reduces or self.problem.out_format:
            return []
        width = self.features * prod(x.stride for x in self.windows)
        options = (
            [n if axis < 2 and x.size > x.stride else 1 for axis, x in enumerate(self.windows)] for n in (4, 2, 1)
        )
        return next(strides for strides in options if width * prod(strides) <= _WIDE or prod(strides) == 1)

    def _with_rows_as_channels(self) -> Unfolding:
        """For a first layer. In a padded copy, a window's pixels along W are one run, which serves as its channels.

        The rows between two strides are interleaved there too, so that the run is longer and the taps are fewer.
        """
        (across, *others), nest, stored = self.windows, self.nest, image_of(self.problem, self.problem.a, 1)
        rows = others[0].stride if others and others[0].dilation == 1 and others[0].size >= others[0].stride else 1
        unit = min(self.strips) // gcd(min(self.strips), across.stride * rows)
        channels = ceil_div(self.channels, unit) * unit
        pixel = channels * rows
        runs = {strip: ceil_div(across.size * pixel, lcm(pixel, strip)) * lcm(pixel, strip) for strip in self.strips}
        self.strip = min(runs, key=lambda strip: runs[strip] * self.strips[strip])
        nest.channels(channels, self.features, 1)
        nest.depth += [Loop(fixed("u", rows), {"c": channels}, {"y": 1})] * (rows > 1)
        nest.depth.append(Loop(fixed("x", runs[self.strip] // pixel), {"c": pixel}, {"x": 1}))
        nest.pixels.append(Loop(Digit("w", self.pixels[0]), {"w": 1}, image={"w": 1}))

        width = (self.pixels[0] - 1) * across.stride + runs[self.strip] // pixel
        line = [fixed("c", channels)._replace(moves=(("c", 1),)), Digit("w", width, (("w", 1),))]
        line[1:1] = [fixed("u", rows)._replace(moves=(("h", 1),))] * (rows > 1)
        lines = []
        for axis, (size, stride, dilation, _, _) in enumerate(others, 1):
            n = rows if axis == 1 else 1
            window = Window(ceil_div(size, n), stride // n, dilation, 0, 0)
            nest.forward(axis, window, self.pixels[axis])
            if window.size > 1:
                nest.depth[-1] = nest.depth[-1]._replace(filter={TAPS[axis]: n})
            extent = (self.pixels[axis] - 1) * window.stride + window.span
            lines.append(Digit(SPATIAL[axis], extent, ((SPATIAL[axis], n),)))
        lines.append(Digit("n", self.problem.shapes.input[0], (("n", 1),)))
        origin = {axis: -x.before for axis, x in zip(SPATIAL, self.windows, strict=False)}
        copy = replace(
            stored, modes=(tuple(lines), tuple(line), ()), origin=origin, prologue=prologue_of(self.problem, 1)
        )
        axes = {"c": (runs[self.strip], 1), "g": (1, 0), "w": (self.pixels[0], across.stride * pixel)}
        return copy.copied(axes | _packed_axes(lines, copy.packed_shape[1]))

    def _batch_pixels(self) -> None:
        """Slow axes of the pixels join the batch, if that lets a reduction keep them or TMA store a large image."""
        problem, nest = self.problem, self.nest
        reduced = [problem.outputs[name] for name, _, reduction in problem.graph.outputs if reduction]

        def are_plain(arguments: list[Argument]) -> bool:
            return all(self._result(x).without_repeats().plain() for x in arguments)

        stored = [problem.stored] if problem.stored and not problem.out_format else []
        if not are_plain(stored) and typical(prod(self.pixels)) >= 1024:
            nest.batch.insert(0, nest.pixels.pop())
            if not are_plain(stored):
                nest.pixels.append(nest.batch.pop(0))
        before = list(nest.pixels), list(nest.batch)
        while len(nest.pixels) > 1 and not are_plain(reduced):
            nest.batch.insert(0, nest.pixels.pop())
        if not are_plain(reduced) and any(x.array.strides[-1] for x in reduced):  # every row is kept regardless
            nest.pixels, nest.batch = before

    def _readable_patches(self) -> Unfolding:
        x = replace(
            self.patches, modes=self.nest.modes("patches"), origin=self.nest.origins["patches"], strip=self.strip
        )
        (channels, _), (groups, _) = x.axes["c"], x.axes["g"]
        pitch = prod(digit.extent for digit in x.modes[1] if "c" in dict(digit.moves))
        suits_tma = not x.table and _runs_forwards(x) and (groups == 1 or channels == pitch)
        if x.copy_of or x.plain() or (x.is_aligned and x.contiguous_mode == 1 and (suits_tma or not self.by_tma)):
            return x
        spatial = x.table.axes if x.table else {axis: n for axis, n in x.axes.items() if axis not in "cg"}
        lines = [Digit(axis, extent, ((axis, 1),)) for axis, (extent, _) in spatial.items()]
        line = Digit("c", pitch, (("c", 1),)), Digit("g", groups, (("g", 1),))
        copy = replace(self.patches, modes=(tuple(lines), line, ()))
        axes = {"c": (pitch, 1), "g": (groups, pitch)} | _packed_axes(lines, copy.packed_shape[1])
        return copy.copied(axes, modes=x.modes, origin=x.origin, strip=x.strip)

    def _readable(self, x: Unfolding) -> Unfolding:
        """The operand that is not the patches."""
        if x.plain() or (x.is_aligned and not self.by_tma):
            return x
        if self.by_tma and "n" in x.axes and x.is_aligned and x.contiguous_mode == 1 and _runs_forwards(x):
            return replace(x, strip=max(self.strips))  # an image, which im2col mode can walk
        is_whole = self.strip == max(self.strips) and self.together == 1 and not self.patches.copy_of
        is_turnable = x.contiguous_mode == 1 or self.size == 2
        in_place = self.by_tma and is_whole and is_turnable and x.is_aligned and _runs_forwards(x) and "k" in x.axes
        return (in_place and len(x.modes[0]) == 1 and _with_one_axis_of_taps(x, self.strip)) or x.packed()

    def _places(self, out: Argument) -> Unfolding:
        x = self._result(unwritten(self.problem, out))
        if self.problem.direction == "wgrad":
            x = replace(x, axes={axis: x.axes[axis] for axis in f"c{TAPS}kg" if axis in x.axes})
        is_one_run = len(x.modes[1]) == 1 and (self.problem.direction == "wgrad" or x.axes["g"][0] == 1)
        return replace(
            x, kind=Places, strip=_LONGEST_BLOCK if is_one_run else gcd(_LONGEST_BLOCK, x.modes[1][0].extent)
        )

    def _result(self, x: Argument) -> Unfolding:
        return self._seen(x, "filter" if self.problem.direction == "wgrad" else "image")

    def _seen(self, x: Argument, role: Role) -> Unfolding:
        problem = self.problem
        if role == "image":
            stored = image_of(problem, x, problem.groups // self.together)
        else:
            first, second, *taps = zip(x.array.shape, x.array.strides, strict=True)
            outer, inner = "ck" if problem.direction == "dgrad" else "kc"
            axes = _grouped(outer, first, problem.groups) | {inner: second} | dict(zip(TAPS, taps[::-1], strict=False))
            stored = Unfolding(x, axes | ({"e": (1, 0)} if self.together > 1 else {}))
        return replace(stored, modes=self.nest.modes(role), origin=self.nest.origins[role])


def _grouped(letter: str, axis: tuple[int, int], groups: int) -> dict[str, tuple[int, int]]:
    extent, stride = axis
    return {letter: (extent // groups, stride), "g": (groups, stride * (extent // groups) if groups > 1 else 0)}


def _packed_axes(lines: list[Digit], pitch: int) -> dict[str, tuple[int, int]]:
    return {x.name: (x.extent, pitch * prod(y.extent for y in lines[:i])) for i, x in enumerate(lines)}


def _runs_forwards(x: Unfolding) -> bool:
    return all(typical(stride) >= 0 for _, stride in x.axes.values())


def _with_one_axis_of_taps(x: Unfolding, strip: int) -> Unfolding | None:
    """A filter as a `FilterLoader` takes it, if its taps are evenly spaced."""
    taps = {axis: x.axes[axis] for axis in TAPS if axis in x.axes}
    step = next((stride for extent, stride in taps.values() if extent > 1), 0)
    weights = {axis: prod(n for n, _ in list(taps.values())[:i]) for i, axis in enumerate(taps)}
    if set(x.checked) & set(taps) or any(
        n > 1 and not equal(stride, step * weights[axis]) for axis, (n, stride) in taps.items()
    ):
        return None

    def joined(digit: Digit) -> Digit:
        if not digit.moves or (axis := digit.moves[0][0]) not in taps:
            return digit
        by = digit.moves[0][1]
        return digit._replace(
            moves=(("t", by * weights[axis] if isinstance(by, int) else tuple(n * weights[axis] for n in by)),)
        )

    axes = {"k": x.axes["k"], "c": x.axes["c"], "t": (prod(n for n, _ in taps.values()), step), "g": x.axes["g"]}
    origin = {"t": sum(at * weights[axis] for axis, at in x.origin.items())}
    return replace(x, axes=axes, modes=tuple(tuple(map(joined, mode)) for mode in x.modes), origin=origin, strip=strip)

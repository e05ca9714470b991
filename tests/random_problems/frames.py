"""Arrays in random layouts, each in the middle of a frame of bytes of which no other may change."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tests import quantized
from tests.support import f32

_POISON, _GUARD = 0xFF, 0xA5
"""Around an input, a NaN in every float type. Around an output, what no kernel has a reason to write."""
_BAND = 1024
"""The least bytes before and after an array."""
_SPACINGS = ["padded"] * 7 + ["packed", "shifted", "shifted by two", "odd pitch", "stepped"]


@np.errstate(over="ignore")
def stored(x, dtype):
    """As a kernel stores it: from f32 unless the type holds more, and saturated in an integer or in fp8."""
    x, dtype = np.asarray(x, float), np.dtype(dtype)
    if dtype.kind in "iu":
        return np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    if largest := {quantized.e4m3: 448, quantized.e5m2: 57344}.get(dtype.type):
        x = np.clip(x, -largest, largest)
    return np.asarray(x if dtype.itemsize == 8 else x.astype(f32).astype(dtype))


class Frames:
    """Puts a problem's arrays on a device, and afterwards checks every byte of them."""

    def __init__(self, draw, device):
        self.draw, self.device, self.checks = draw, device, []

    def input(self, name, x, in_rows=False):
        """An array or a ScaledOperand. `in_rows` keeps the last axis contiguous."""
        if not isinstance(x, np.ndarray):
            parts = x.arrays().items()
            return replace(x, **{part: self.input(f"{name}.{part}", y, _is_in_rows(x, part)) for part, y in parts})
        frame = self._frame(name, x, in_rows, _POISON)
        frame.view(frame.before)[...] = x
        return self._placed(frame, lambda actual: None, written=False)

    def output(self, name, low, high=None, written=True, initial=None, in_rows=False, read=lambda x: x):
        """Where it is `written` it must come to hold `low`, or else anything up to `high`. Both have its type."""
        frame = self._frame(name, low, in_rows, _GUARD)
        if initial is not None:
            frame.view(frame.before)[...] = initial

        @np.errstate(invalid="ignore")
        def compare(actual):
            actual, least = (read(x).astype(float) for x in (actual, low))
            most = least if high is None else high.astype(float)
            is_right = (least <= actual) & (actual <= most) | np.isnan(least) & np.isnan(actual)
            if len(wrong := np.argwhere(~is_right & written)):
                at = tuple(wrong[0].tolist())
                wanted = least[at] if high is None else f"{least[at]} to {most[at]}"
                raise AssertionError(
                    f"`{name}` has {len(wrong)} wrong values, from {at} to {tuple(wrong[-1].tolist())}. "
                    f"The first is {actual[at]}, and must be {wanted}"
                )

        return self._placed(frame, compare, written)

    def quantized_output(self, name, q, written):
        """`written` has an entry for each array of `q` that is an output."""
        arrays = {}
        for part, x in q.arrays().items():
            label, in_rows = f"{name}.{part}", _is_in_rows(q, part)
            if part not in written:
                arrays[part] = self.input(label, x)
            elif part == "quantized" and q.element and not q.element.is_integer:
                read = _without_negative_zeros(q.element.width).__getitem__
                arrays[part] = self.output(label, x, written=written[part], in_rows=in_rows, read=read)
            else:
                arrays[part] = self.output(label, x, written=written[part], in_rows=in_rows)
        return replace(q, **arrays)

    def check(self):
        for frame, memory, compare, written in self.checks:
            after = self.device.get(memory)
            compare(frame.view(after))
            bits = f"u{frame.dtype.itemsize}"
            np.copyto(frame.view(after).view(bits), frame.view(frame.before).view(bits), where=written)
            if len(strays := np.flatnonzero(after != frame.before)):
                first, last = strays[[0, -1]] // frame.dtype.itemsize - frame.offset
                raise AssertionError(
                    f"{len(strays)} bytes in or around `{frame.name}` were not to be written, "
                    f"from {first} to {last} elements past its first"
                )

    def _placed(self, frame, compare, written):
        memory = self.device.put(frame.before.copy())
        self.checks.append((frame, memory, compare, written))
        return frame.view(memory)

    def _layout(self, form, rank, in_rows):
        """The spacing, and the axes from the fastest to the slowest."""
        spacing = "packed" if self.draw.is_tidy else form.choice(_SPACINGS[: -1 if in_rows else None])
        order, turn = list(range(rank))[::-1], 1 if self.draw.is_tidy else form.random()
        if turn < 0.3 and not in_rows:
            order[:2] = order[:2][::-1]
        if form.random() < 0.2 and not self.draw.is_tidy:
            order[1:] = form.sample(order[1:], len(order[1:]))
        return spacing, order

    def _frame(self, name, x, in_rows, fill):
        draw, line = self.draw, 16 // x.itemsize
        spacing, order = self._layout(draw.of_form(f"{name} layout"), x.ndim, in_rows)
        strides, span = [0] * x.ndim, draw.between(2, 3) if spacing == "stepped" else 1
        for axis in order:
            strides[axis], span = span, span * max(x.shape[axis], 1)
            if spacing != "packed":
                span = (span // line + draw.between(1, 3)) * line + (spacing == "odd pitch")
        shift = {"shifted": 2 * draw.between(0, 7) + 1, "shifted by two": 4 * draw.between(0, 3) + 2}.get(spacing, 0)
        band = -(-max(_BAND // x.itemsize, min(4 * max(strides, default=0), 2**15)) // line) * line
        offset = band + draw.between(0, 7) * line + shift
        draw.notes[name] = f"{x.dtype.name} {x.shape} with strides {tuple(strides)}, {offset} elements into its frame"
        before = np.full((offset + span + band) * x.itemsize, fill, np.uint8)
        return _Frame(name, before, x.dtype, x.shape, strides, offset)


class ImageFrames(Frames):
    """Most images and filters have their channels last, and many are packed."""

    def quantized_output(self, name, q, written):
        """Its channels are its last axis."""
        matrices = Frames(self.draw, self.device)
        matrices.checks = self.checks
        return matrices.quantized_output(name, q, written)

    def _layout(self, form, rank, in_rows):
        spacing, order = super()._layout(form, rank, in_rows)
        if rank > 2 and (self.draw.is_tidy or form.random() < 0.75):
            order = [1, *range(rank - 1, 1, -1), 0]
        return "packed" if form.random() < 0.5 else spacing, order


class _Frame(NamedTuple):
    name: str
    before: np.ndarray
    dtype: np.dtype
    shape: tuple
    strides: list
    offset: int

    def view(self, memory):
        """The array, in the frame's bytes: NumPy's or torch's."""
        if isinstance(memory, np.ndarray):
            size = self.dtype.itemsize
            return np.ndarray(self.shape, self.dtype, memory, self.offset * size, [s * size for s in self.strides])
        import torch

        return memory.view(getattr(torch, self.dtype.name)).as_strided(self.shape, self.strides, self.offset)


def _is_in_rows(q, part):
    is_packed = q.element is not None and q.element.width <= 4
    return is_packed if part == "quantized" else part == "scale" and q.swizzle is quantized.SWIZZLED


def _without_negative_zeros(width):
    """For each byte of floats of this width. The sign of a sum of zeros depends on its order."""
    codes = quantized.unpacked(np.arange(256, dtype=np.uint8), bits := 4 if width == 4 else 8)
    return quantized.packed(np.where(codes == 1 << width - 1, 0, codes), bits)

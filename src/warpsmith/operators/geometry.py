"""A convolution's strides, padding and dilation: as a caller gives them, and checked against the sizes."""

from __future__ import annotations

from operator import index
from typing import Any, Literal, NamedTuple, SupportsIndex

from .views import Shape

Direction = Literal["fprop", "dgrad", "wgrad"]
DIRECTIONS: tuple[Direction, ...] = ("fprop", "dgrad", "wgrad")
_LARGEST = 2**30
"""Of a padded extent, so that no coordinate overflows."""


class Window(NamedTuple):
    """Along one axis, output `o` takes tap `t` from input `o * stride + t * dilation - before`."""

    size: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def outputs(self, inputs: int) -> int:
        return (inputs + (self.before + self.after - self.span)) // self.stride + 1


class Shapes(NamedTuple):
    """Those of the forward convolution, whichever direction is computed."""

    input: Shape
    filter: Shape
    output: Shape
    windows: tuple[Window, ...]
    groups: int
    is_batched: bool = True
    """If not, the caller's images lack their first axis, which is 1 here."""

    def operands(self, direction: Direction) -> tuple[Shape, Shape]:
        return self.output if direction == "dgrad" else self.input, self.output if direction == "wgrad" else self.filter

    def result(self, direction: Direction) -> Shape:
        return {"fprop": self.output, "dgrad": self.input, "wgrad": self.filter}[direction]

    def given_result(self, direction: Direction) -> Shape:
        """As the caller has it."""
        return self.result(direction)[not self.is_batched and direction != "wgrad" :]


class Geometry(NamedTuple):
    """All that a call says besides its arrays and its epilogue. It holds only Python's literals."""

    direction: Direction
    stride: tuple[int, ...] = (1,)
    padding: tuple[int, ...] | str = (0,)
    dilation: tuple[int, ...] = (1,)
    """Each has one number for every spatial axis, or one for them all."""
    groups: int = 1
    rank: int | None = None
    """The number of spatial axes, if the call insists on one."""
    size: Shape | None = None
    """That of a gradient."""
    output_padding: tuple[int, ...] = (0,)
    """For a transposed convolution, which is a data gradient that has no `size`."""
    input_activation: str | None = None
    channels_last: bool | None = None
    """Whether a new result has its channels last. By default it has if either operand has."""

    @classmethod
    def of(cls, direction: Direction, stride: Any, padding: Any, dilation: Any, groups: Any, **others: Any) -> Geometry:
        """From a caller's arguments."""
        if isinstance(padding, str) and padding not in ("same", "valid"):
            raise ValueError(f"`padding` must be 'same', 'valid', an int or one int for each axis, not {padding!r}")
        if not isinstance(groups, SupportsIndex):
            raise TypeError(f"`groups` must be an int, not {groups!r}")
        if "output_padding" in others:
            others["output_padding"] = _numbers("output_padding", others["output_padding"], 0)
        if "size" in others:
            others["size"] = _numbers("weight_size" if direction == "wgrad" else "input_size", others["size"], 0, None)
        padding = padding if isinstance(padding, str) else _numbers("padding", padding, 0)
        steps = _numbers("stride", stride, 1), padding, _numbers("dilation", dilation, 1)
        return cls(direction, *steps, _numbers("groups", groups, 1, None)[0], **others)

    def shapes(self, a: tuple[str, Shape], b: tuple[str, Shape]) -> Shapes:
        """From the label and shape of each operand. Raises ValueError, with the sizes, for any that do not fit."""
        given = "weight_size" if self.direction == "wgrad" else "input_size", self.size or ()
        source, weight, result = {"fprop": (a, b, None), "dgrad": (given, b, a), "wgrad": (a, given, b)}[self.direction]
        images = [x for x in (source, result) if x and (x is not given or self.size is not None)]
        sizes = " and ".join(f"`{label}` is {shape}" for label, shape in (*images, weight))
        rank, ranks = len(weight[1]) - 2, {len(shape) for _, shape in images}
        if rank not in ([self.rank] if self.rank else (1, 2, 3)) or ranks not in ({rank + 1}, {rank + 2}):
            spatial = ("spatial axes", "W", "H, W", "D, H, W")[self.rank or 0]
            raise ValueError(
                f"{sizes}. Images must be (N, C, {spatial}) or (C, {spatial}), and the filter (K, C / groups, "
                f"{spatial}){'' if self.rank else ', with one to three spatial axes'}"
            )
        is_batched, (k, c, *taps) = ranks == {rank + 2}, weight[1]
        whole = [(1,) * (not is_batched) + shape for _, shape in images]
        if any(extent < 1 for extent in (*taps, *(n for shape in whole for n in shape[2:]))):
            raise ValueError(f"{sizes}, and no spatial axis may be empty")
        windows, is_transposed = self._windows(taps, sizes), images[0] is result
        inputs = self._transposed(whole[0], c, windows, sizes) if is_transposed else whole[0]
        if k % self.groups:
            raise ValueError(f"{sizes}. The filter's first axis must be a multiple of groups={self.groups}")
        if whole[0][1] != (wanted := k if is_transposed else c * self.groups):
            raise ValueError(
                f"{sizes}. With groups={self.groups}, `{images[0][0]}` must have {wanted} channels, on its axis "
                f"{int(is_batched)}"
            )
        padded = tuple(n + x.before + x.after for n, x in zip(inputs[2:], windows, strict=True))
        if any(n < x.span for n, x in zip(padded, windows, strict=True)):
            raise ValueError(
                f"{sizes}. The dilated filter spans {tuple(x.span for x in windows)}, which is more than the padded "
                f"input's {padded}; add padding"
            )
        if any(n >= _LARGEST for n in padded):
            raise ValueError(f"{sizes}. The padded input is {padded}, and each must be under 2^30; split it")
        output = (inputs[0], k, *(x.outputs(n) for n, x in zip(inputs[2:], windows, strict=True)))
        if is_transposed:  # `output_padding` may add pixels that no window reaches from the last output
            output = whole[0]
        elif result and whole[-1] != output:
            raise ValueError(
                f"{sizes}. That convolution gives {output[not is_batched :]}, which `{result[0]}` must be too"
            )
        return Shapes(inputs, weight[1], output, windows, self.groups, is_batched)

    def _windows(self, taps: list[int], sizes: str) -> tuple[Window, ...]:
        strides, dilations = (self._each(name, len(taps), sizes) for name in ("stride", "dilation"))
        if self.padding == "same":
            if set(strides) != {1}:
                raise ValueError(f"padding='same' needs a stride of 1, not {strides}; give the padding as numbers")
            totals = ((n - 1) * step for n, step in zip(taps, dilations, strict=True))
            pads = [(total // 2, total - total // 2) for total in totals]
        else:
            pads = [
                (n, n)
                for n in ((0,) * len(taps) if self.padding == "valid" else self._each("padding", len(taps), sizes))
            ]
        return tuple(
            Window(n, stride, step, *pad) for n, stride, step, pad in zip(taps, strides, dilations, pads, strict=True)
        )

    def _transposed(self, image: Shape, channels: int, windows: tuple[Window, ...], sizes: str) -> Shape:
        """The result of a transposed convolution."""
        extra = self._each("output_padding", len(windows), sizes)
        if any(n >= max(x.stride, x.dilation) for n, x in zip(extra, windows, strict=True)):
            raise ValueError(
                f"`output_padding` is {extra}, and each must be less than its axis's `stride` or `dilation`, which are "
                f"{tuple(x.stride for x in windows)} and {tuple(x.dilation for x in windows)}"
            )
        axes = zip(image[2:], windows, extra, strict=True)
        spatial = tuple((n - 1) * x.stride + (x.span + more - x.before - x.after) for n, x, more in axes)
        if any(n < 1 for n in spatial):
            padding = tuple(x.before for x in windows)
            raise ValueError(f"{sizes}, so with {padding=} the result's size would be {spatial}; pad less")
        return image[0], channels * self.groups, *spatial

    def _each(self, name: str, rank: int, sizes: str) -> tuple[int, ...]:
        numbers: tuple[int, ...] = getattr(self, name)
        if len(numbers) not in (1, rank):
            raise ValueError(f"{sizes}, so `{name}` must have one number or {rank}, and it is {numbers}")
        return numbers * (rank // len(numbers))


def with_channels_last(shape: Shape, rank: int) -> Shape:
    """That of a quantised result, whose blocks run along its last axis. `rank` counts the spatial axes."""
    return (*shape[: -1 - rank], *shape[-rank:], shape[-1 - rank]) if 0 < rank < len(shape) else shape


def with_channels_first(shape: Shape, rank: int) -> Shape:
    """The inverse of that."""
    return (*shape[: -1 - rank], shape[-1], *shape[-1 - rank : -1]) if 0 < rank < len(shape) else shape


def _numbers(name: str, given: Any, least: int, most: int | None = 2**16) -> tuple[int, ...]:
    try:
        numbers = tuple(map(index, given if isinstance(given, tuple | list) else (given,)))
    except TypeError:
        shown = f"an array of {tuple(given.shape)}" if getattr(given, "shape", ()) else repr(given)
        raise TypeError(f"`{name}` must be an int or a tuple of ints, not {shown}") from None
    if any(n < least or (most and n > most) for n in numbers):
        raise ValueError(f"`{name}` is {given!r}, and must be {least} {f'to {most}' if most else 'or more'}")
    return numbers

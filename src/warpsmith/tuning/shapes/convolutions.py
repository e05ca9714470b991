"""The shapes of convolutions, whose sizes have the letters that CUTLASS's profiler gives them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, ClassVar, Self

from ... import dtypes
from ...functions import conv
from ...functions.images import channels_last_order
from ...functions.placeholders import Placeholder, packed
from ...operators.geometry import Geometry
from ...runtime.frameworks import Device
from ...runtime.program import Array, row_major
from .. import columns, requests
from ..columns import column
from ..epilogue_text import EpilogueText
from ..workload import Workload
from .base import Shape, applied

_STEPS = {"stride": "stride", "pad": "padding", "dilation": "dilation"}
"""CUTLASS has an option for each axis, such as `pad_h`."""
_KINDS = {"fprop": "fprop", "dgrad": "dgrad", "wgrad": "wgrad", "transposed": "transposed", "deconv": "transposed"}
_LAYOUTS = {"last": "last|nd?h?wc", "first": "first|ncd?h?w", "strided": "strided"}


def _kind(text: str) -> str:
    if text.lower() not in _KINDS:
        raise ValueError(f"must be fprop, dgrad, wgrad or transposed, not {text!r}")
    return _KINDS[text.lower()]


def _steps(text: str) -> str:
    """Alike along every axis, they are one number."""
    if not re.fullmatch(r"[0-9]{1,6}(\.0+)?|[0-9]{1,6}( ?[xX,] ?[0-9]{1,6}){1,2}", text):
        raise ValueError(f"must be a whole number, or one for each axis as in 2x1, not {text!r}")
    numbers = [str(int(float(x))) for x in re.split(r"[xX,]", text)]
    return "x".join(numbers if len(set(numbers)) > 1 else numbers[:1])


def _padding(text: str) -> str:
    return {"same": "same", "valid": "0"}.get(text.lower()) or _steps(text)


def _layout(text: str) -> str:
    for name, spellings in _LAYOUTS.items():
        if re.fullmatch(spellings, re.sub(r"^channels[ _-]?", "", text.lower())):
            return name
    raise ValueError(f"of a convolution must be last (or nhwc), first (or nchw) or strided, not {text!r}")


@dataclass(frozen=True, kw_only=True)
class Conv3d(Shape):
    """C channels of D x H x W become K. A gradient has the sizes of its forward convolution."""

    operation, exported_as, takes_epilogue = "conv3d", "conv3d", True
    made_for = "its channels and its filter"
    rank: ClassVar[int] = 3
    sample = "2x16x28x28x64x128x3x3x3"
    n: int = column(columns.size)
    d: int = column(columns.size)
    h: int = column(columns.size)
    w: int = column(columns.size)
    c: int = column(columns.size)
    k: int = column(columns.size)
    t: int = column(columns.size)
    r: int = column(columns.size)
    s: int = column(columns.size)
    conv_kind: str = column(_kind, "fprop")
    stride: str = column(_steps, "1")
    padding: str = column(_padding, "0")
    dilation: str = column(_steps, "1")
    output_padding: str = column(_steps, "0")
    groups: int = column(columns.size, 1)
    dtype: str = column(columns.element, "bf16")
    out_dtype: str | None = column(columns.element, None)
    precision: str | None = column(columns.word, None)
    layout: str = column(_layout, "last")
    bias: bool = column(columns.flag, False)
    activation: str | None = column(columns.word, None)
    input_scale: bool = column(columns.flag, False)
    input_bias: bool = column(columns.flag, False)
    input_activation: str | None = column(columns.word, None)
    max_sms: int | None = column(columns.size, None)

    @classmethod
    def column_names(cls) -> list[str]:
        return [*super().column_names(), "g", *(f"{step}_{axis}" for step in _STEPS for axis in cls._axes())]

    @classmethod
    def respelled(cls, cells: Mapping[str, str]) -> Mapping[str, str]:
        found = {"groups" if name == "g" else name: text for name, text in cells.items()}
        for step, name in _STEPS.items():
            own = [found.pop(f"{step}_{axis}", None) for axis in cls._axes()]
            if any(own) and name in found:
                raise ValueError(f"`{name}` is given both whole and axis by axis, as in `{step}_w`; leave out one")
            if any(own):
                found[name] = "x".join(text or getattr(cls, name) for text in own)
        return found

    def example(self, ragged: bool = False) -> Self:
        """A last resort's result is so large that no operator for small ones is on offer."""
        steps = (_numbers(x) for x in (self.stride, self.dilation, self.padding.replace("same", "0")))
        stride, dilation, padding = map(max, steps)
        sizes: dict[str, Any] = {
            axis: taps * dilation + 2 * (stride + padding) for axis, taps in zip(self._axes(), self._taps, strict=True)
        }
        small = replace(self, name="", n=2, **sizes)
        if not ragged:
            return small
        x, _, y = small._shapes()
        return replace(small, n=2 + 2**22 // prod((x if self.conv_kind == "dgrad" else y)[1:]), layout="strided")

    def function(self) -> Self:
        return replace(self.example(), layout="last")

    def function_name(self) -> str:
        words: list[Any] = [self.operation, self.conv_kind != "fprop" and self.conv_kind, self.dtype]
        words += self.out_dtype and f"to_{self.out_dtype}", self.precision, f"c{self.c}_k{self.k}"
        words.append("x".join(map(str, self._taps)))
        steps = {**_STEPS, "outpad": "output_padding", "groups": "groups"}
        words += (f"{word}{x}" for word, name in steps.items() if (x := getattr(self, name)) != getattr(Conv3d, name))
        prologue = "_".join(filter(None, (self.input_scale * "scale", self.input_bias * "bias", self.input_activation)))
        words += self.bias and "bias", self.activation, prologue and f"input_{prologue}"
        return "_".join(str(word) for word in (*words, self.max_sms and f"on_{self.max_sms}_sms") if word)

    def formula(self) -> str:
        image = "input" + " * input_scale" * self.input_scale + " + input_bias" * self.input_bias
        image = applied(self.input_activation, image)
        operands = {"dgrad": "(n, c, ...), weight, grad_output", "wgrad": f"{image}, (k, ...), grad_output"}
        steps = "".join(f", {name}={x!r}" for name, x in self._geometry().items())
        value = f"{self._function.__name__}({operands.get(self.conv_kind, f'{image}, weight')}{steps})"
        value += " + bias" * self.bias
        in_bytes = ", where a byte holds two channels" * (self.precision == "int4")
        return applied(self.activation, value) + in_bytes

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        self._check()
        element, kind, (x, w, y) = dtypes.dtype(self.dtype), self.conv_kind, self._shapes()
        shapes = {"grad_output": y, "weight": w} if kind == "dgrad" else {"input": x, "weight": w}
        shapes = {"input": x, "grad_output": y} if kind == "wgrad" else shapes
        given: dict[str, Any] = {name: self._array(element, shape, device) for name, shape in shapes.items()}
        given |= {"dgrad": {"input_size": x}, "wgrad": {"weight_size": w}}.get(kind, {}) | self._geometry()
        if self.bias:
            given["bias"] = packed(element if element.is_float else dtypes.i32, (self.k,), device)
        for name in (name for name in ("input_scale", "input_bias") if getattr(self, name)):
            given[name] = packed(element, (x[1],), device)
        options = "out_dtype", "precision", "activation", "input_activation", "max_sms"
        given |= {name: value for name in options if (value := getattr(self, name))}
        result = requests.workload(self._function, **given).written[0].array
        out = self._array(result.dtype, result.shape, device)
        letters = "mn" + "n" * self.rank if kind == "wgrad" else "bn" + "m" * self.rank
        destination = {"epilogue": epilogue.arguments_like(out, letters)} if epilogue else {"out": out}
        return requests.workload(self._function, **given, **destination)

    @classmethod
    def _axes(cls) -> str:
        return "dhw"[-cls.rank :]

    @property
    def _taps(self) -> tuple[int, ...]:
        return (self.t, self.r, self.s)[-self.rank :]

    @property
    def _function(self) -> Any:
        names = {"fprop": f"conv{self.rank}d", "transposed": f"conv_transpose{self.rank}d"}
        return getattr(conv, names.get(self.conv_kind, f"conv_{self.conv_kind}"))

    def _geometry(self) -> dict[str, Any]:
        """The function's arguments that are not the default."""
        names = "stride", "padding", "dilation", "output_padding", "groups"
        texts = {name: str(x) for name in names if (x := getattr(self, name)) != getattr(Conv3d, name)}
        return {name: x if x == "same" else _numbers(x) if "x" in x else int(x) for name, x in texts.items()}

    def _shapes(self) -> tuple[tuple[int, ...], ...]:
        """Of the input, the weight and the output. Under int4, the channels that are summed over count bytes."""
        per_byte, is_transposed = 1 + (self.precision == "int4"), self.conv_kind == "transposed"
        c, k = (self.c, self.k // per_byte) if self.conv_kind == "dgrad" else (self.c // per_byte, self.k)
        x = self.n, c, *(self.d, self.h, self.w)[-self.rank :]
        w = *((c, k // self.groups) if is_transposed else (k, c // self.groups)), *self._taps
        steps = {"stride": 1, "padding": 0, "dilation": 1, "groups": 1} | self._geometry()
        shapes = Geometry.of("dgrad" if is_transposed else "fprop", **steps).shapes(("input", x), ("weight", w))
        return x, w, shapes.input if is_transposed else shapes.output

    def _array(self, element: dtypes.DType, shape: tuple[int, ...], device: Device) -> Placeholder:
        order = () if self.layout == "first" else channels_last_order(len(shape), self.rank)
        step = 3 if self.layout == "strided" else 1
        return Placeholder(Array(0, element, shape, tuple(step * x for x in row_major(shape, order))), device)

    def _check(self) -> None:
        kind, summed = self.conv_kind, "k" if self.conv_kind == "dgrad" else "c"
        if self.dtype == "tf32":
            raise ValueError("`dtype` is how elements are stored; use f32, with the `precision` tf32")
        if self.c % self.groups or self.k % self.groups:
            raise ValueError(f"`groups` is {self.groups}, and must divide both `c` ({self.c}) and `k` ({self.k})")
        if self.precision == "int4" and (kind == "wgrad" or getattr(self, summed) // self.groups % 2):
            raise ValueError(
                f"`precision` is int4, whose bytes hold two channels, so each group's `{summed}` must be even and "
                "`conv_kind` must not be wgrad"
            )
        if self.padding == "same" and kind == "transposed":
            raise ValueError("`padding` is same, and a transposed convolution needs numbers")
        unused = ["output_padding"] * (kind != "transposed") + ["bias"] * (kind in ("dgrad", "wgrad"))
        unused += ["input_scale", "input_bias", "input_activation"] * (kind == "dgrad")
        for name in (name for name in unused if getattr(self, name) != getattr(Conv3d, name)):
            raise ValueError(f"`conv_kind` is {kind}, which takes no `{name}`; leave it out")


@dataclass(frozen=True, kw_only=True)
class Conv2d(Conv3d):
    operation, exported_as, rank, sample = "conv2d", "conv2d", 2, "8x56x56x64x128x3x3"
    d: ClassVar[int] = 1  # type: ignore[misc]  # so it is no column
    t: ClassVar[int] = 1  # type: ignore[misc]


@dataclass(frozen=True, kw_only=True)
class Conv1d(Conv2d):
    operation, exported_as, rank, sample = "conv1d", "conv1d", 1, "8x4096x64x128x3"
    h: ClassVar[int] = 1  # type: ignore[misc]
    r: ClassVar[int] = 1  # type: ignore[misc]


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split("x")))

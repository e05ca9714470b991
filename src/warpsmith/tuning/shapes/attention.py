"""The shapes of attentions."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any, Self

from ... import dtypes
from ...errors import either
from ...functions.attention import attention
from ...functions.placeholders import Placeholder, packed
from ...lang import ceil_div
from ...operators.attention_problem import result_type
from ...runtime.frameworks import Device
from ...runtime.program import Array, row_major
from .. import columns, requests
from ..columns import column
from ..epilogue_text import EpilogueText
from ..workload import Workload
from .base import Shape

_MANY_QUERIES = 2**16
"""Their tiles fill any card, so no keys are split."""


def _window(text: str) -> str | None:
    if text.lower() == "none":
        return None
    if not (found := re.fullmatch(r"([0-9]{1,9})(?:\.0+| ?[xX] ?([0-9]{1,9}))?", text)):
        raise ValueError(
            f"must be the keys that a query sees before its own, or before and after as in 128x128, not {text!r}"
        )
    return "x".join(str(int(x)) for x in found.groups() if x)


def _layout(text: str) -> str:
    if text.lower() not in ("bhsd", "bshd"):
        raise ValueError(f"of an attention must be bhsd, or bshd for heads within positions, not {text!r}")
    return text.lower()


@dataclass(frozen=True, kw_only=True)
class Attention(Shape):
    """`queries` and `keys` are those of each sequence, packed or not."""

    operation, exported_as, made_for = "attention", "attention", "its heads and their size"
    sample = "4x16x4096x4096x128"
    batch: int = column(columns.size)
    heads: int = column(columns.size)
    queries: int = column(columns.size)
    keys: int = column(columns.size)
    size: int = column(columns.size)
    kv_heads: int | None = column(columns.size, None)
    value_size: int | None = column(columns.size, None)
    causal: bool = column(columns.flag, False)
    top_left: bool = column(columns.flag, False)
    window: str | None = column(_window, None)
    packed: bool = column(columns.flag, False)
    kv_lengths: bool = column(columns.flag, False)
    page: int | None = column(columns.size, None)
    dtype: str = column(columns.element, "bf16")
    kv_dtype: str | None = column(columns.element, None)
    out_dtype: str | None = column(columns.element, None)
    layout: str = column(_layout, "bhsd")
    bias: bool = column(columns.flag, False)
    dropout: bool = column(columns.flag, False)
    lse: bool = column(columns.flag, False)

    def example(self, ragged: bool = False) -> Self:
        length = _MANY_QUERIES if ragged else 2
        return replace(self, name="", batch=2, queries=length, keys=length * (self.page or 1))

    def function(self) -> Self:
        """Each thing that has several spellings gets one of them."""
        usual = {"kv_heads": self.heads, "value_size": self.size, "kv_dtype": self.dtype, "out_dtype": self._usual_out}
        same: dict[str, Any] = {name: None for name, value in usual.items() if getattr(self, name) == value}
        same |= {"causal": self.causal or self.top_left, "kv_lengths": self.kv_lengths and not self.page}
        if same["causal"] and self.window:
            same["window"] = self.window.partition("x")[0]
        return replace(self.example(), **same, layout="bhsd")

    def function_name(self) -> str:
        own = self.function()
        marked = {"by_": own.kv_dtype, "to_": own.out_dtype, "h": own.heads, "kv": own.kv_heads, "d": own.size}
        marked |= {"v": own.value_size, "window": own.window, "page": own.page}
        words = [self.exported_as, self.dtype, *(f"{mark}{x}" for mark, x in marked.items() if x)]
        flags = "causal", "top_left", "packed", "kv_lengths", "bias", "dropout", "lse"
        return "_".join([*words, *(name for name in flags if getattr(own, name))])

    def formula(self) -> str:
        masks = "".join(f", {name}={x!r}" for name, x in self._mask().items() if x)
        return f"softmax(scale * q @ k.T{' + bias' * self.bias}) @ v" + f", with{masks[1:]}" * bool(masks)

    def workload(self, device: Device, epilogue: EpilogueText | None = None) -> Workload:
        self._check(epilogue)
        batch, heads, kv_heads = self.batch, self.heads, self.kv_heads or self.heads
        q_type, kv_type = dtypes.dtype(self.dtype), dtypes.dtype(self.kv_dtype or self.dtype)
        pages, value_size = ceil_div(self.keys, self.page or 1), self.value_size or self.size
        rows = (batch * self.queries, heads) if self.packed else (batch, heads, self.queries)
        keys = (batch * self.keys, kv_heads) if self.packed else (batch, kv_heads, self.keys)
        keys = (batch * pages, kv_heads, self.page) if self.page else keys

        def operand(element: dtypes.DType, *shape: int) -> Placeholder:
            order = (0, 2, 1, 3) if self.layout == "bshd" and len(shape) == 4 else ()
            return Placeholder(Array(0, element, shape, row_major(shape, order)), device)

        i32, f32 = dtypes.i32, dtypes.f32
        out = operand(dtypes.dtype(self.out_dtype or self._usual_out), *rows, value_size)
        wanted: dict[str, tuple[Any, dtypes.DType, tuple[int, ...]]] = {
            "q_offsets": (self.packed, i32, (batch + 1,)),
            "kv_offsets": (self.packed and not self.page, i32, (batch + 1,)),
            "kv_lengths": (self.kv_lengths or self.page, i32, (batch,)),
            "page_table": (self.page, i32, (batch, pages)),
            "bias": (self.bias, out.array.dtype, (1, heads, self.queries, pages * (self.page or 1))),
            "seed": (self.dropout, dtypes.i64, (1,)),
            "q_scale": (q_type is dtypes.e4m3, f32, (batch, kv_heads)),
            **dict.fromkeys(("k_scale", "v_scale"), (kv_type is dtypes.e4m3, f32, (batch, kv_heads))),
        }
        given = {name: packed(element, shape, device) for name, (is_so, element, shape) in wanted.items() if is_so}
        q = operand(q_type, *rows, self.size)
        k, v = operand(kv_type, *keys, self.size), operand(kv_type, *keys, value_size)
        options = {"dropout": 0.1 * self.dropout, "return_lse": self.lse, "out": (out, None) if self.lse else out}
        return requests.workload(attention, q, k, v, **given, **self._mask(), **options)

    @property
    def _usual_out(self) -> str:
        return result_type(dtypes.dtype(self.dtype)).name

    def _mask(self) -> dict[str, Any]:
        window = self.window and (*map(int, self.window.split("x")), None)[:2]
        return {"causal": "top_left" if self.top_left else self.causal, "window": window}

    def _check(self, epilogue: EpilogueText | None) -> None:
        """In the columns' own words, where the function would name an array."""
        kv_dtype, out_dtype = self.kv_dtype or self.dtype, self.out_dtype or self._usual_out
        if epilogue:
            raise ValueError("an attention takes no epilogue")
        for name, given, allowed in (
            ("dtype", self.dtype, ("bf16", "f16", "e4m3")),
            ("kv_dtype", kv_dtype, (self.dtype, "e4m3")),
            ("out_dtype", out_dtype, ("bf16", "f16") if self.dtype == "e4m3" else (self.dtype,)),
        ):
            if given not in allowed:
                raise ValueError(
                    f"`{name}` is {given}, and must be {either(map(dtypes.dtype, dict.fromkeys(allowed)))} here"
                )
        if self.heads % (self.kv_heads or self.heads):
            raise ValueError(f"`kv_heads` is {self.kv_heads}, and must divide the {self.heads} heads")
        if (self.page or 0) % 8:
            raise ValueError(f"`page` is {self.page}, and must be a multiple of 8 keys")
        if self.bias and self.packed:
            raise ValueError("`bias` cannot go with `packed`; leave out one of them")

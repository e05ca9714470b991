"""Readers of quantised checkpoints. Each gives a layer's (N, K) weight, so that `matmul(x, weight.T)` applies it.

Parameters are named after the stored tensors, and keywords after the configuration's entries. A `bias` and the scales
of activations are accepted, so that `reader(**tensors)` works, but are no part of the weight: apply them yourself.
"""

from dataclasses import replace
from math import prod
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import e2m1, e4m3, e8m0, f32, i8, i32, u4, u8
from ..formats import FP8, REAL_SCALES
from ..kernels.unpack import Packing
from ..lang import ceil_div
from ..operators.scaled import ScaledOperand, ScaleSwizzleMode
from .checkpoint_layer import Layer

__all__ = ["awq", "compressed_tensors", "deepseek", "gptq", "modelopt", "mxfp4"]

_AWQ_PLACES = 0, 4, 1, 5, 2, 6, 3, 7


def gptq(
    qweight: Any,
    qzeros: Any,
    scales: Any,
    g_idx: Any = None,
    *,
    checkpoint_format: str = "gptq",
    group_size: int | None = None,
    bias: Any = None,
) -> ScaledOperand:
    """4 or 8 bits. `checkpoint_format` is "gptq", whose zeros are stored less one, or "gptq_v2"."""
    if checkpoint_format not in ("gptq", "gptq_v2"):
        raise ValueError(f'`checkpoint_format` must be "gptq" or "gptq_v2", not {checkpoint_format!r}')
    layer = Layer(qweight=qweight, qzeros=qzeros, scales=scales, g_idx=g_idx)
    (words, n), (count, _) = layer.matrix("qweight", i32), layer.matrix("scales", *REAL_SCALES)
    layer.require("scales", (count, n), "for a `qweight` of (K * bits / 32, N)")
    bits = _bits("qzeros", layer.matrix("qzeros", i32)[1], n)
    layer.require("qzeros", (count, ceil_div(n * bits, 32)), "to match `scales`")
    k = words * 32 // bits
    groups = _groups(layer, "g_idx", k, count, group_size)
    data = layer.unpacked("qweight", _in_order(bits, 1), (n, k), bits=bits, turned=True, order=groups.order)
    zeros = layer.unpacked("qzeros", _in_order(bits, 0, int(checkpoint_format == "gptq")), (n, count), turned=True)
    return _integers(data, bits, layer.sliceable("scales").swapaxes(0, 1), zeros, groups)


def awq(qweight: Any, qzeros: Any, scales: Any, *, group_size: int | None = None, bias: Any = None) -> ScaledOperand:
    """4 bits, in the layout whose `version` is "gemm"."""
    layer = Layer(qweight=qweight, qzeros=qzeros, scales=scales)
    (k, words), (count, n) = layer.matrix("qweight", i32), layer.matrix("scales", *REAL_SCALES)
    layer.require("scales", (count, 8 * words), 'for a `qweight` of (K, N / 8), as the version "gemm" has it')
    layer.matrix("qzeros", i32)
    layer.require("qzeros", (count, words), "to match `scales`")
    _require_even("qweight", k)
    groups, packing = _Groups(_block(k, count, group_size, "group_size")), Packing(4, 0, _AWQ_PLACES)
    data = layer.unpacked("qweight", packing, (n, k), bits=4, turned=True)
    zeros = layer.unpacked("qzeros", packing, (n, count), turned=True)
    return _integers(data, 4, layer.sliceable("scales").swapaxes(0, 1), zeros, groups)


def modelopt(
    weight: Any, weight_scale: Any, weight_scale_2: Any = None, *, input_scale: Any = None, bias: Any = None
) -> ScaledOperand:
    """NVFP4, or fp8 with a scale for the tensor, for each row or for each block of 128 x 128."""
    layer = Layer(weight=weight, weight_scale=weight_scale, weight_scale_2=weight_scale_2)
    scale = layer.typed("weight_scale", *REAL_SCALES, e4m3, u8)
    if scale.dtype in REAL_SCALES:
        layer.refuse("weight_scale_2", kind="fp8")
        if layer.typed("weight", *FP8, i8, u8).dtype is u8 and len(scale.shape) == 2 and scale.shape[1] > 1:
            raise ValueError("`weight` and `weight_scale` are bytes in groups, and only NVFP4 and fp8 can be read")
        return _bytes(layer, "weight_scale", (128, 128) if len(scale.shape) == 4 else None)
    _require_one(layer, "weight_scale_2")
    return replace(_nvfp4(layer, "weight"), global_scale=weight_scale_2)


def compressed_tensors(
    *,
    weight_scale: Any,
    weight: Any = None,
    weight_packed: Any = None,
    weight_global_scale: Any = None,
    weight_zero_point: Any = None,
    weight_g_idx: Any = None,
    weight_shape: Any = None,
    group_size: int | None = None,
    block_structure: tuple[int, int] | None = None,
    input_scale: Any = None,
    input_global_scale: Any = None,
    input_zero_point: Any = None,
    bias: Any = None,
) -> ScaledOperand:
    """The tensors' types say which it is: fp8 or int8 in `weight`; NVFP4, int4 or int8 in `weight_packed`."""
    if (weight is None) == (weight_packed is None):
        raise TypeError("pass `weight` or `weight_packed`, whichever the layer has")
    layer = Layer(
        weight=weight,
        weight_packed=weight_packed,
        weight_scale=weight_scale,
        weight_global_scale=weight_global_scale,
        weight_zero_point=weight_zero_point,
        weight_g_idx=weight_g_idx,
    )
    if weight is not None:
        layer.refuse("weight_global_scale", "weight_zero_point", "weight_g_idx", kind="a `weight` that is not packed")
        return _bytes(layer, "weight_scale", block_structure or ((1, group_size) if group_size else None))
    if layer.typed("weight_packed", i32, u8, e2m1).dtype is i32:
        layer.refuse("weight_global_scale", kind="integers")
        return _packed_integers(layer, weight_shape, group_size)
    layer.refuse("weight_zero_point", "weight_g_idx", kind="NVFP4")
    _require_one(layer, "weight_global_scale")
    return replace(_nvfp4(layer, "weight_packed"), global_scale=layer.reciprocal("weight_global_scale"))


def deepseek(
    weight: Any, weight_scale_inv: Any, *, weight_block_size: tuple[int, int] = (128, 128), bias: Any = None
) -> ScaledOperand:
    """fp8 in blocks. Despite their name, the scales multiply."""
    return _bytes(Layer(weight=weight, weight_scale_inv=weight_scale_inv), "weight_scale_inv", weight_block_size)


def mxfp4(blocks: Any, scales: Any, *, bias: Any = None) -> ScaledOperand:
    """As gpt-oss stores it: (..., N, K / 32, 16) and (..., N, K / 32). Leading axes, such as experts, are kept."""
    layer = Layer(blocks=blocks, scales=scales)
    (_, _, shape, strides), held = layer.typed("blocks", u8), layer.typed("scales", u8, e8m0).dtype
    if len(shape) < 3 or shape[-1] != 16:
        raise ValueError(f"`blocks` is {shape}, and must be (..., N, K / 32, 16)")
    layer.require("scales", shape[:-1], "to match `blocks`")
    if strides[-1] != 1 or (strides[-2] != 16 and shape[-2] > 1):
        raise ValueError(f"`blocks` has strides {strides}, and its last two axes must be packed; make it contiguous")
    data = layer.sliceable("blocks").reshape((*shape[:-2], 16 * shape[-2]))
    return _operand(data, scales, (1, 32), element=e2m1, scale_element=e8m0 if held is u8 else None)


class _Groups(NamedTuple):
    size: int
    order: Any = None
    group_index: Any = None


def _groups(layer: Layer, name: str, k: int, count: int, size: int | None) -> _Groups:
    """Groups of one size become runs along K, which kernels read at full speed, wherever their columns were."""
    if name in layer.arrays:
        layer.require(name, (k,), "with an entry for each index along K")
    if name not in layer.arrays or ((table := layer.integers(name)) == -1).all():
        return _Groups(_block(k, count, size, "group_size"))
    if table.min() < 0 or table.max() >= count:
        raise ValueError(f"`{name}` runs from {table.min()} to {table.max()}, and the scales have {count} groups")
    first, order = int((table == 0).sum()), np.argsort(table, kind="stable")
    if first and ceil_div(k, first) == count and (table[order] == np.arange(k) // first).all():
        return _Groups(first, None if (order == np.arange(k)).all() else layer.uploaded(order))
    return _Groups(_block(k, count, size or ceil_div(k, count), "group_size"), group_index=layer.uploaded(table))


def _block(extent: int, count: int, given: Any, keyword: str) -> int:
    """The size of `count` blocks that cover `extent`. Unless it is given, it divides that or is a power of two."""
    if given is not None:
        size = extent if given == -1 else given
        if not isinstance(size, Integral) or size < 1 or ceil_div(extent, size) != count:
            raise ValueError(
                f"the scales have {count} blocks along an axis of {extent}, and `{keyword}` says {given!r}"
            )
        return int(size)
    candidates = (extent // count, *(1 << power for power in range(extent.bit_length())))
    sizes = {size for size in candidates if size and ceil_div(extent, size) == count}
    if len(sizes) != 1:
        raise ValueError(f"{count} blocks along an axis of {extent} leave their size in doubt; pass `{keyword}`")
    return sizes.pop()


def _bits(name: str, words: int, codes: int) -> int:
    for bits in (4, 8):
        if ceil_div(codes * bits, 32) == words:
            return bits
    raise ValueError(f"`{name}` has {words} words for {codes} values, and only 4 or 8 bits to a value can be read")


def _in_order(bits: int, mode: int, offset: int = 0) -> Packing:
    return Packing(bits, mode, tuple(range(32 // bits)), offset)


def _packed_integers(layer: Layer, weight_shape: Any, group_size: int | None) -> ScaledOperand:
    """Values and zero points are signed, and are stored plus half their range."""
    (n, words), (_, count) = layer.matrix("weight_packed", i32), layer.matrix("weight_scale", *REAL_SCALES)
    shape = weight_shape.tolist() if hasattr(weight_shape, "tolist") else weight_shape
    if not isinstance(shape, list | tuple) or len(shape) != 2 or shape[0] != n or not isinstance(shape[1], Integral):
        raise ValueError(f"`weight_shape` must be ({n}, K), which says how many bits a value has, not {shape!r}")
    bits = _bits("weight_packed", words, k := int(shape[1]))
    _require_even("weight_shape", k * bits // 4)
    layer.require("weight_scale", (n, count), "with a row for each of `weight_packed`'s")
    points, packing = None, Packing(8, 0, (0,), 1 << bits - 1)
    if "weight_zero_point" in layer.arrays:
        points = "weight_zero_point"
        packing = _in_order(bits, 0) if layer.typed(points, i32, i8).dtype is i32 else packing
        layer.require(points, (ceil_div(n, len(packing.places)), count), "to match `weight_scale`")

    groups = _groups(layer, "weight_g_idx", k, count, group_size)
    if groups.order is None and (stored := layer.as_bytes("weight_packed")) is not None:
        data = stored[:, : k * bits // 8]
    else:
        data = layer.unpacked("weight_packed", _in_order(bits, 1), (n, k), bits=bits, order=groups.order)
    return _integers(data, bits, layer.tensors["weight_scale"], layer.unpacked(points, packing, (n, count)), groups)


def _integers(data: Any, bits: int, scale: Any, zeros: Any, groups: _Groups) -> ScaledOperand:
    tables = {"order": groups.order, "group_index": groups.group_index}
    return _operand(data, scale, (1, groups.size), zeros=zeros, element=u4 if bits == 4 else None, **tables)


def _bytes(layer: Layer, name: str, block: tuple[int, int] | None) -> ScaledOperand:
    """A `weight` with an element in each byte. Bare bytes are e4m3, for a framework that has no such type."""
    (n, k), scale = layer.matrix("weight", *FP8, i8, u8), layer.tensors.get(name)
    shape = layer.typed(name, *REAL_SCALES, e8m0).shape
    if len(shape) == 4 and shape[1::2] == (1, 1):
        scale, shape = layer.sliceable(name)[:, 0, :, 0], shape[::2]
    shape = (1, 1) if prod(shape) == 1 else (n, 1) if shape == (n,) else shape
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"`{name}` is {shape}, and must have one scale, or {n}, or a matrix with one for each block")
    keyword = "weight_block_size" if name == "weight_scale_inv" else "block_structure"
    if block is not None and not (isinstance(block, tuple | list) and len(block) == 2):
        raise ValueError(f"`{keyword}` must be a block's rows and columns, not {block!r}")
    mode = tuple(_block(*axis, keyword) for axis in zip((n, k), shape, block or (None, None), strict=True))
    return _operand(layer.tensors["weight"], scale, mode, element=e4m3 if layer.arrays["weight"].dtype is u8 else None)


def _nvfp4(layer: Layer, name: str) -> ScaledOperand:
    (n, length), stored = layer.matrix(name, u8, e2m1), layer.arrays[name]
    is_bare, has_bare_scales = stored.dtype is u8, layer.typed("weight_scale", e4m3, u8).dtype is u8
    layer.require("weight_scale", (n, ceil_div(length << is_bare, 16)), "with a scale for each 16 elements")
    if stored.strides[1] != 1:
        raise ValueError(f"`{name}` has strides {stored.strides}, and must be contiguous along K")
    types = {"element": e2m1 if is_bare else None, "scale_element": e4m3 if has_bare_scales else None}
    return _operand(layer.tensors[name], layer.tensors["weight_scale"], (1, 16), **types)


def _operand(data: Any, scale: Any, mode: tuple[int, ...], **fields: Any) -> ScaledOperand:
    return ScaledOperand(data, scale, mode, ScaleSwizzleMode.SwizzleNone, k_axis=-1, **fields)


def _require_one(layer: Layer, name: str) -> None:
    if prod(shape := layer.typed(name, f32).shape) != 1:
        raise ValueError(f"`{name}` is {shape}, and must have one element; read fused layers one by one")


def _require_even(name: str, k: int) -> None:
    if k % 2:
        raise ValueError(f"`{name}` gives a K of {k}, which must be even for two elements to share a byte")

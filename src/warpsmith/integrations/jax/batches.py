"""`jax.vmap` as one call: a product with a further batch axis, or a convolution or an attention of a larger batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import jax
import numpy as np

from ...functions.attention import attention
from ...functions.conv import CONVOLUTIONS, conv_wgrad
from ...functions.fusions import FUSED
from ...functions.indexed import Indexed
from ...functions.matmul import gated_matmul, matmul
from ...operators.attention_problem import SCALES
from ...operators.scaled import ScaledOperand
from .calls import OPERANDS, Call, spatial_rank


@dataclass(eq=False)
class _Entry:
    """An array as the mapped function sees it."""

    array: Any
    is_mapped: bool
    """If so, along its first axis."""

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[self.is_mapped :])

    def seen_as(self, shape: tuple[int, ...], rank: int) -> Any:
        batch = (len(self.array), *[1] * (rank - len(shape))) if self.is_mapped else ()
        return self.array.reshape(batch + shape)


def as_one_call(
    call: Call, arrays: Sequence[Any], mapped: Mapping[int, Any], result: Any
) -> tuple[Call, list[Any]] | None:
    """None where only a loop will do. `result` is that of one entry; the new call's holds all of those in order."""
    named = call.named(_Entry(mapped.get(slot, x), slot in mapped) for slot, x in enumerate(arrays))
    if call.function in (matmul, gated_matmul):
        whole = _one_product(named, result)
    elif call.function in CONVOLUTIONS and call.function is not conv_wgrad:
        whole = _one_convolution(named)
    elif call.function is attention:
        whole = _one_attention(named)
    elif call.function in FUSED and "a" in named and named.get("offsets") is None:
        whole = _one_fusion(named)
    else:
        return None
    if whole is None:
        return None
    stacked, arrays = Call.of(call.function, whole)
    return replace(stacked, simulator=call.simulator), arrays


def _one_fusion(named: dict[str, Any]) -> dict[str, Any] | None:
    """Only operands have a say in the batch."""
    operands = [named[name] for name in OPERANDS if name in named]
    if not any(x.is_mapped for x in operands):
        return None
    rank = max(len(x.shape) for x in operands)
    return {name: x.seen_as(x.shape, rank) if type(x) is _Entry else x for name, x in named.items()}


def _one_attention(named: dict[str, Any]) -> dict[str, Any] | None:
    """The entries' sequences join one batch. So each has keys of its own, or all share a paged cache.

    Dropout rules it out, as it draws by a sequence's place in the batch.
    """
    entries = {name: x for name, x in named.items() if type(x) is _Entry}
    ranks = {"q": 4, "k": 4, "v": 4, "bias": 4, "kv_lengths": 1, "page_table": 2} | dict.fromkeys(SCALES, 2)
    is_paged = "page_table" in entries
    if entries.keys() - ranks.keys() or [entries[name].is_mapped for name in "qkv"] != [True, *[not is_paged] * 2]:
        return None
    count, batch = entries["q"].array.shape[:2]

    def joined(name: str, x: _Entry) -> Any:
        first, *own = (1,) * (ranks[name] - len(x.shape)) + x.shape
        if not x.is_mapped and (name in ("k", "v") or (name == "bias" and first == 1)):
            return x.array
        each = x.array.reshape(count if x.is_mapped else 1, first, *own)
        return jax.numpy.broadcast_to(each, (count, batch, *own)).reshape(count * batch, *own)

    return named | {name: joined(name, x) for name, x in entries.items()}


def _one_convolution(named: dict[str, Any]) -> dict[str, Any] | None:
    """The entries' images join one batch, so they must share the filter and all else that goes by channel."""
    image, epilogue, rank = named.get("input", named.get("grad_output")), named["epilogue"], spatial_rank(named)
    shared = jax.tree.leaves([named.get(name) for name in ("weight", "bias", "input_scale", "input_bias")])
    inputs = named["c"], named["alpha"], named["beta"], *(epilogue.operands if epilogue else ())
    if type(image) is not _Entry or not image.is_mapped or any(x.is_mapped for x in shared):
        return None
    if Indexed in map(type, inputs):
        return None
    if epilogue and (epilogue.graph.has_views or epilogue.graph.reduces):
        return None
    count, images = len(image.array), prod(image.shape[: -1 - rank])

    def joined(x: Any) -> Any:
        if type(x) is not _Entry:
            return x
        batch, own = prod(x.shape[: -1 - rank]), ((1,) * (1 + rank) + x.shape)[-1 - rank :]
        if not x.is_mapped and (batch == 1 or x in shared):
            return x.array
        each = x.array.reshape(count if x.is_mapped else 1, batch, *own)
        return jax.numpy.broadcast_to(each, (count, images, *own)).reshape(count * images, *own)

    size = {"input_size": (count * images, *named["input_size"][-1 - rank :])} if "input_size" in named else {}
    return dict(jax.tree.map(joined, named)) | size


def _one_product(named: dict[str, Any], result: Any) -> dict[str, Any] | None:
    operands = {name: named.pop(name) for name in OPERANDS if named.get(name) is not None}
    if not _can_stack(operands, named, result):
        return None
    a, b, *_ = (len(_elements(x).shape) for x in operands.values())
    rank = max(a, b, 2)
    # Vectors become matrices. These are the axes of that product which the caller's has.
    kept = [*range(rank - 2), *[rank - 2] * (a > 1), *[rank - 1] * (b > 1)]

    def operand(name: str, x: Any) -> Any:
        if type(x) is ScaledOperand:
            return jax.tree.map(lambda part: part.array, x)
        return x.seen_as(x.shape if len(x.shape) > 1 else (1, *x.shape) if name == "a" else (*x.shape, 1), rank)

    def beside_the_product(x: Any) -> Any:
        if type(x) is not _Entry:
            return x
        extents = dict(zip(reversed(kept), reversed(x.shape), strict=False))
        return x.seen_as(tuple(extents.get(axis, 1) for axis in range(rank)) if x.shape else (), rank)

    named = jax.tree.map(beside_the_product, named) | {name: operand(name, x) for name, x in operands.items()}
    if epilogue := named.get("epilogue"):
        axes = (kept if axis is None else np.take(kept, axis).ravel().tolist() for axis, _ in epilogue.axes)
        named["epilogue"] = replace(epilogue, axes=tuple((tuple(i + 1 for i in each), False) for each in axes))
    return named


def _can_stack(operands: dict[str, Any], others: dict[str, Any], result: Any) -> bool:
    a, *weights = (_elements(x).is_mapped for x in operands.values())
    epilogue = others.get("epilogue")
    inputs = [x for x in (*others.values(), *(epilogue.operands if epilogue else ())) if x is not epilogue]
    return (
        (a or any(weights))
        and others.get("offsets") is None
        and len(set(weights)) == 1
        and all(type(x) is _Entry or _is_shared_and_scaled(x) for x in operands.values())
        and jax.tree_util.all_leaves(x for x in inputs if x is not None)  # so none is a list, or indexed
        and not (epilogue and epilogue.graph.has_views)
        and type(result[0] if type(result) is tuple else result) is not ScaledOperand
    )


def _is_shared_and_scaled(x: Any) -> bool:
    is_shared = not any(part.is_mapped for part in jax.tree.leaves(x))
    return is_shared and type(x) is ScaledOperand and len(_elements(x).shape) > 1


def _elements(operand: Any) -> Any:
    return jax.tree.leaves(operand)[0]

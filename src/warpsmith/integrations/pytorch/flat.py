"""A call's arguments as a list of tensors, and an outline in tuples, text and numbers. Dynamo traces `flatten`."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from ...dtypes import DType, dtype, is_number
from ...functions.indexed import Grouped, Indexed
from ...functions.permuted import Permuted
from ...functions.placeholders import arrays_in
from ...operators.scaled import ScaledOperand, ScaleSwizzleMode


def flatten(x: Any, tensors: list[torch.Tensor]) -> Any:
    """Its outline. Its tensors join the list."""
    if isinstance(x, torch.Tensor):
        tensors.append(x)
        return "tensor", len(tensors) - 1
    if x is None or isinstance(x, (str, int, float, torch.SymInt, torch.SymFloat)):
        return x
    if isinstance(x, (tuple, list)):
        return "list" if isinstance(x, list) else "tuple", *[flatten(one, tensors) for one in x]
    if isinstance(x, dict):
        return "dict", *[(name, flatten(one, tensors)) for name, one in x.items()]
    if isinstance(x, ScaledOperand):
        traits = tuple(x.mode), x.swizzle.name, x.element, x.scale_element, x.k_axis
        return "scaled", flatten(x.arrays(), tensors), *[flatten(one, tensors) for one in traits]
    if isinstance(x, Indexed):
        return "indexed", flatten(x.array, tensors), flatten(x.index, tensors), x.axis
    if isinstance(x, Permuted):
        return "permuted", *[flatten(one, tensors) for one in (x.array, x.rows, x.columns)]
    if isinstance(x, Grouped):
        return "grouped", flatten(x.array, tensors), flatten(x.offsets, tensors)
    if isinstance(x, DType):
        return x.name
    if isinstance(x, torch.dtype):
        return str(x).removeprefix("torch.")
    if is_number(x):
        return float(x)
    try:
        return dtype(x).name
    except TypeError:
        raise TypeError(f"a {type(x).__name__} cannot be an argument beside torch tensors; convert it") from None


def unflatten(outline: Any, tensors: Sequence[Any], sizes: Sequence[Any] = ()) -> Any:
    """It takes lists for tuples, as JSON gives them. That cannot hold a symbolic size, which is then among `sizes`."""
    if not isinstance(outline, tuple | list):
        return outline
    kind, *rest = outline
    if kind in ("tensor", "size"):
        return (tensors if kind == "tensor" else sizes)[rest[0]]
    if kind == "dict":
        return {name: unflatten(one, tensors, sizes) for name, one in rest}
    parts = [unflatten(one, tensors, sizes) for one in rest]
    if kind in ("list", "tuple"):
        return parts if kind == "list" else tuple(parts)
    wrappers: dict[str, Any] = {"scaled": _scaled, "indexed": Indexed, "permuted": Permuted, "grouped": Grouped}
    return wrappers[kind](*parts)


def tensors_in(x: Any) -> list[torch.Tensor]:
    tensors: list[torch.Tensor] = []
    for one in x if type(x) in (tuple, list) else (x,):  # every call comes here, and most need no outline
        if isinstance(one, torch.Tensor):
            tensors.append(one)
        elif one is not None:
            flatten(one, tensors)
    return tensors


def arrays_by_label(labels: Iterable[str], given: Iterable[Any]) -> dict[str, torch.Tensor]:
    """By the names that errors call them."""
    found = {}
    for label, x in zip(labels, given, strict=False):
        if isinstance(x, torch.Tensor):
            found[label] = x
        elif type(x) in (ScaledOperand, Indexed, Permuted, Grouped, list):
            found |= {name: one for name, one in arrays_in(label, x).items() if isinstance(one, torch.Tensor)}
    return found


def _scaled(arrays: dict[str, Any], mode: Any, swizzle: str, element: Any, scale: Any, k_axis: Any) -> ScaledOperand:
    others = {"element": element, "scale_element": scale, "k_axis": k_axis and int(k_axis)}
    return ScaledOperand(mode=mode, swizzle=ScaleSwizzleMode[swizzle], **arrays, **others)

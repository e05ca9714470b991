"""Calls described in words and numbers, as on a command line or in a row of a shape file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from .attention import Attention
from .base import DEFAULT_OPERATION, Shape
from .chains import ChainedConv2d, ChainedMatmul
from .convolutions import Conv1d, Conv2d, Conv3d
from .fusions import MatmulAndSum, MatmulNormMatmul, MatmulSoftmax, MatmulTopKSoftmax
from .grouped import GatedGroupedMatmul, GroupedMatmul, MixedGroupedMatmul
from .products import GatedMatmul, Matmul, MixedMatmul
from .runner import Runner

__all__ = [
    "COLUMNS",
    "FAMILIES",
    "FUSIONS",
    "OPERATIONS",
    "PRODUCTS",
    "Runner",
    "Shape",
    "operation",
    "parse",
    "values",
]

PRODUCTS = Matmul, GatedMatmul, MixedMatmul, Runner, GroupedMatmul, MixedGroupedMatmul, GatedGroupedMatmul
FUSIONS = MatmulSoftmax, MatmulTopKSoftmax, MatmulNormMatmul, MatmulAndSum, ChainedMatmul, ChainedConv2d
FAMILIES: tuple[tuple[type[Shape], ...], ...] = PRODUCTS, (Conv2d, Conv1d, Conv3d), (Attention,)
"""The operations of each have much the same columns. A fusion has a product's or a convolution's sizes."""
OPERATIONS = {kind.operation: kind for kinds in (*FAMILIES, FUSIONS) for kind in kinds}
COLUMNS = ("operation", *dict.fromkeys(name for kind in OPERATIONS.values() for name in kind.column_names()))


def operation(cells: Mapping[str, str]) -> type[Shape]:
    name = cells.get("operation", DEFAULT_OPERATION)
    for kind in OPERATIONS.values():
        if name.lower() in (kind.operation, kind.exported_as):
            return kind
    names = (name + f" (or {x.exported_as})" * (x.exported_as != name) for name, x in OPERATIONS.items())
    raise ValueError(f"`operation` must be one of {', '.join(names)}, not {name!r}")


def values(cells: Mapping[str, str]) -> dict[str, Any]:
    """Each cell that is a column's, parsed. A ValueError names the column."""
    kind, parsed = operation(cells), {}
    cells = kind.respelled(cells)
    own = {field.name: field.metadata["parse"] for field in fields(kind)}
    for name in (name for name in COLUMNS[1:] if name in cells):
        if name not in own:
            other = next(x.operation for x in OPERATIONS.values() if name in x.column_names())
            raise ValueError(f"{kind.noun()} has no `{name}`; leave it out, or name an `operation` such as {other}")
        try:
            parsed[name] = own[name](cells[name])
        except ValueError as error:
            raise ValueError(f"`{name}` {error}") from None
    return parsed


def parse(cells: Mapping[str, str]) -> Shape:
    """From the text of the cells that are not empty, by column."""
    kind, parsed = operation(cells), values(cells)
    if missing := [size for size in kind.sizes() if size not in parsed]:
        raise ValueError(f"`{missing[0]}` is missing; {kind.noun()} needs {', '.join(kind.sizes())}")
    return kind(**parsed)

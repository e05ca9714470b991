"""Loads and stores that threads make themselves."""

from functools import cache
from typing import Any

import numpy as np

from ..dtypes import DType, boolean
from ..ir import Atom, Registers
from .machine import ALL_LANES, GLOBAL, SHARED, Array, Space, Warp, atom, converged, lanes

_ADDRESS = {"global": GLOBAL, "shared": SHARED}


def _width(dtype: DType, count: int) -> str:
    """The PTX qualifiers that move `count` elements. Narrow elements travel packed in 32-bit words."""
    size, word = count * dtype.itemsize, max(dtype.itemsize, 4)
    return f"v{size // word}.b{8 * word}" if size > word else f"b{8 * size}"


@cache
def load(space: Space, dtype: DType, count: int) -> Atom:
    """`count` consecutive elements in one access of up to 16 bytes. Zeros in threads where `enabled` is false."""

    @atom(
        f"$clear_result @$enabled ld.{space}.{_width(dtype, count)} $result, [$address];",
        name=f"load_{space}_{dtype.name}x{count}",
        result=Registers(dtype, count),
        address=_ADDRESS[space],
        enabled=boolean,
    )
    def load(warp: Warp, address: Any, enabled: Any) -> Array:
        (who,) = (warp.active & enabled).nonzero()
        if len(who) == 32:
            return warp.reading(space, lanes(address), count * dtype.itemsize, who).get(dtype.numpy).T
        values = np.zeros((32, count), dtype.numpy)
        if len(who):
            values[who] = warp.reading(space, lanes(address)[who], count * dtype.itemsize, who).get(dtype.numpy)
        return values.T

    return load


@cache
def store(space: Space, dtype: DType, count: int, evict_first: bool = False) -> Atom:
    ptx = f"@$enabled st.{space}{'.L2::cache_hint' * evict_first}.{_width(dtype, count)} [$address], $values"
    policy = ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"

    @atom(
        f"{{ {policy} {ptx}, policy; }}" if evict_first else f"{ptx};",
        name=f"store_{space}_{dtype.name}x{count}{'_evict_first' * evict_first}",
        address=_ADDRESS[space],
        values=Registers(dtype, count),
        enabled=boolean,
    )
    def store(warp: Warp, address: Any, values: Array, enabled: Any) -> None:
        (who,) = (warp.active & enabled).nonzero()
        if len(who):
            warp.writing(space, lanes(address)[who], count * dtype.itemsize, who).set(values.T.take(who, 0))

    return store


@atom("prefetch.global.L2 [$address];", address=GLOBAL)
def prefetch_l2(warp: Warp, address: Any) -> None:
    """Only a hint."""


@cache
def stmatrix(dtype: DType, transpose: bool) -> Atom:
    """Four 8 x 8 matrices of 16-bit elements. Lane 8i + r gives the address of row r of matrix i.

    Elements 2i and 2i + 1 of lane 4r + c are columns 2c and 2c + 1 of row r of that matrix, or of its transpose.
    """

    @atom(
        f"stmatrix.sync.aligned.m8n8.x4{'.trans' * transpose}.shared.b16 [$row], $values;",
        name=f"stmatrix_x4{'_trans' * transpose}_{dtype.name}",
        row=SHARED,
        values=Registers(dtype, 8),
    )
    def stmatrix(warp: Warp, row: Any, values: Array) -> None:
        converged(warp)
        by_matrix_element_row_pair = values.reshape(4, 2, 8, 4)
        matrices = by_matrix_element_row_pair.transpose(0, 2, 3, 1).reshape(4, 8, 8)
        warp.writing("shared", lanes(row), 16, ALL_LANES).set(matrices.mT if transpose else matrices)

    return stmatrix

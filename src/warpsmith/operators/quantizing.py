"""The launches of `quantize` and `dequantize`."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import Any

from ..dtypes import f32, u64
from ..formats import WHOLE, Format
from ..kernels.dequantize import dequantize
from ..kernels.quantize import PARTIALS, RUN, partial_maxima, quantize, quantize_long_rows, sweep_for
from ..kernels.quantize_whole import Holding, quantize_whole
from ..kernels.sweep import plain_sweep
from ..lang import TensorType, ceil_div
from ..parts import Quantized
from ..runtime.frameworks import Device
from ..runtime.overlap import Argument
from ..runtime.program import Array
from .encodings import Encoding
from .matrices import batched, batches_of, stacked
from .passing import contiguous, in_runs
from .plans import Launches, Passed, Targets

_LONGEST = 2**31 - 2**16
"""Indices are i32, and a tile may reach beyond the edge."""
SIMULATED_SECONDS = 2e-6
"""For each element."""
_ONE_LAUNCH = range(2**23, 2**30 + 1)
"""The sizes at which it finds a whole tensor's scale. Below, two launches are quicker; above, little of x is held."""
_HOLDING = Holding()


def quantize_launches(
    device: Device, form: Format, x: Argument, out: Mapping[str, Argument], given: Argument | None
) -> Launches:
    """`out` has the arrays of a `blueprint`, by field."""
    assert form.scale
    launches, batch = _launches(device, x), x.array.shape[:-2]
    data, scale = as_matrix(out["quantized"], batch), out["scale"]
    x = as_matrix(x, batch)
    parts: dict[str, Any] = {"global_scale": _one(out["global_scale"])} if form.global_scale else {}
    if form.block[0] == WHOLE:
        parts["scale"] = _one(scale)
    else:
        _, _, shape, strides = scale.array
        tiles = Array(scale.array.address, form.scale, (*shape[:-1], 1, shape[-1]), (*strides[:-1], 0, strides[-1]))
        scale = as_matrix(
            scale._replace(array=tiles if form.swizzled else scale.array._replace(dtype=form.scale)), batch
        )
    if 0 in x.array.shape:  # nothing is read, and only a global scale is written
        x, data, scale = (
            one._replace(array=Array(0, one.array.dtype, (0, 0, 1), (0, 1, 0))) for one in (x, data, scale)
        )
    elif form.block[0] <= 1 and not form.swizzled:
        x, data, scale = (*_tall(x, data), scale) if form.block[0] == WHOLE else _tall(x, data, scale)

    encoding = Encoding(form, {} if "scale" in parts else {"scale": scale})
    result = replace(encoding.passed(in_runs(data), x.array.shape[1]), **parts)
    if parts and given is None and _suits_one_launch(device, form, x.array, data.array, scale.array):
        launches.fallback = lambda: _swept(Launches(launches.targets), x, result, None, finds_scale=True)
        _add_whole(launches, device, x, result)
        return launches
    return _swept(launches, x, result, given, finds_scale=bool(parts) and given is None)


def _swept(launches: Launches, x: Argument, result: Quantized, given: Argument | None, finds_scale: bool) -> Launches:
    """One pass over `x`, after another if it `finds_scale` for the whole tensor."""
    form, shape = result.format, _extents(x.array)
    sweep, maxima = sweep_for(form, shape, _by_columns(x.array)), None
    if finds_scale:
        first = plain_sweep(shape, RUN, by_columns=_by_columns(x.array))
        count = min(max(prod(map(ceil_div, shape, (*first.tile, 1))), 1), PARTIALS)
        maxima = contiguous(launches.scratch("maxima", f32, (count,)))
        launches.add(partial_maxima, first, form.global_scale, in_runs(x), maxima)
    if form.block == (1, WHOLE) and shape[1] > sweep.tile[1]:
        launches.add(quantize_long_rows, sweep, in_runs(x), result)
    else:
        launches.add(quantize, sweep, in_runs(x), result, maxima, given and _one(given))
    return launches


def _suits_one_launch(device: Device, form: Format, x: Array, data: Array, scale: Array) -> bool:
    """Whether `quantize_whole` can take these, and is the quicker."""
    rows, k, batches = _extents(x)
    if device.arch.cc < 90 or x.dtype.width != 16 or batches > 1 or k % RUN or rows * k not in _ONE_LAUNCH:
        return False
    if form.swizzled and (rows % 128 or k % (4 * RUN)):  # it writes no padding
        return False
    has_scales = form.global_scale and not form.swizzled
    return _is_packed(x, 16) and _is_packed(data, RUN // form.per_byte) and (not has_scales or _is_packed(scale, 1))


def _is_packed(matrix: Array, alignment: int) -> bool:
    (rows, columns, *_), (down, across, *_) = matrix.shape, matrix.strides
    return across == 1 and (rows == 1 or down == columns) and matrix.address % alignment == 0


def _add_whole(launches: Launches, device: Device, x: Argument, result: Quantized) -> None:
    holding, tiles = _HOLDING, ceil_div(prod(x.array.shape), _HOLDING.tile)
    blocks = min(tiles, device.sms)
    if tiles <= blocks * holding.slots(device.arch):
        holding = replace(holding, registers=0)
    maxima = contiguous(launches.scratch("maxima", f32, (blocks,)))
    flags = Passed(TensorType(u64, "ij", "i"), launches.scratch("flags", u64, (blocks, blocks)))
    launches.add(quantize_whole, holding, in_runs(x), result, maxima, flags)


def dequantize_launches(device: Device, data: Argument, encoding: Encoding, out: Argument) -> Launches:
    """`data` is a matrix of bytes. `out` is (..., rows, K), and not empty."""
    launches, batch = _launches(device, out), out.array.shape[:-2]
    encoding, out = encoding.batched(batch), as_matrix(out, batch)
    q = encoding.passed(in_runs(data), out.array.shape[1])
    order = encoding.parts.get("order")
    length = max(16 // out.array.dtype.itemsize, encoding.format.per_byte)
    sweep = plain_sweep(_extents(out.array), length, by_columns=_by_columns(out.array))
    launches.add(dequantize, sweep, q, order and in_runs(order), in_runs(out))
    return launches


def _launches(device: Device, values: Argument) -> Launches:
    shape = values.array.shape
    if max(*shape, prod(shape[:-2])) > _LONGEST:
        raise ValueError(f"`{values.label}` is {shape}, and an axis must be below 2^31 - 2^16; reshape it to a matrix")
    device.admit(f"`{values.label}`, of {prod(shape):,} elements,", prod(shape) * SIMULATED_SECONDS)
    return Launches(Targets(device.arch, device.arch))


def as_matrix(x: Argument, batch: tuple[int, ...]) -> Argument:
    rows, columns = (1, *x.array.shape)[-2:]
    return x._replace(array=batched(x.label, x.array, batch, (rows, columns)))


def _tall(*matrices: Argument) -> tuple[Argument, ...]:
    """With their batches as further rows, if that is how they all lie, so that a few rows waste no threads."""
    tall = [x._replace(array=array) for x in matrices if (array := stacked(x.array)) and array.shape[0] <= _LONGEST]
    return tuple(tall) if len(tall) == len(matrices) else matrices


def _extents(matrix: Array) -> tuple[int, int, int]:
    return matrix.shape[0], matrix.shape[1], batches_of(matrix)


def _by_columns(matrix: Array) -> bool:
    return 0 < abs(matrix.strides[0]) < abs(matrix.strides[1])


def _one(scale: Argument) -> Passed:
    """As a vector, which is empty if that is."""
    array = scale.array._replace(shape=(prod(scale.array.shape),), strides=(1,))
    return contiguous(scale._replace(array=array))

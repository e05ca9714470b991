"""`compress` and `decompress`: to a matrix's 2:4 form, and back."""

import ctypes
from collections.abc import Callable, Hashable
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import DType, i32, u8, u16
from ..formats import Format
from ..kernels import compress as kernels
from ..kernels.compress import SOUND, Elements
from ..lang import ceil_div
from ..operators.encodings import Encoding, run_type
from ..operators.plans import Launches, Passed, Targets
from ..operators.quantizing import SIMULATED_SECONDS, as_matrix
from ..operators.scaled import ScaledOperand
from ..operators.sparse import two_four_operators  # noqa: F401 (it registers them)
from ..operators.sparse.two_four import Compressed, check_columns, elements_of
from ..parts.two_four.matrix import PATCH, WORDS, metadata_shape
from ..runtime.cuda import CudaDevice
from ..runtime.driver import checked
from ..runtime.frameworks import Device, Framework, wait
from ..runtime.overlap import Argument, Guard
from ..runtime.program import Array, row_major
from ..runtime.scratch import scratch
from ..runtime.simulator import Simulator
from ..runtime.timing import is_capturing
from .described import first_array
from .placeholders import arrays_in
from .warm import Call, described, on_current_stream, planned


def compress(a: Any, *, paired: bool = False, check: bool = True) -> Compressed:
    """The 2:4 form of an (..., M, K) matrix in which each four elements along K have two zeros or more.

    `a` is bf16, f16, int8, uint8 or fp8, or a `ScaledOperand`, whose scales the result shares.

    paired: for 4-bit elements in Blackwell's pattern, where each four pairs have two that are zero.
    check: waits for the device, and raises ValueError with the first group that breaks the pattern. Without it the call
        can be captured in a CUDA graph, and such a group keeps its first and its last element that are not zero.
    """
    arrays, traits = _held(a)
    run, addresses = planned([traits, paired, check], list(arrays.values()), _plan_compress, a, bool(paired), check)
    result: Compressed = run(a, addresses)
    return result


def decompress(a: Compressed) -> Any:
    """The dense matrix: an array, or a `ScaledOperand` if `a.values` is one."""
    if not isinstance(a, Compressed):
        raise TypeError(f"`a` must be what `compress` returns, not {type(a).__name__}")
    arrays = list(a.arrays().values())
    run, addresses = planned([a.traits], arrays, _plan_decompress, a)
    return run(a, addresses)


def _plan_compress(a: Any, paired: bool, check: bool) -> Callable[..., Compressed]:
    framework, device, given = described(_held(a)[0], {})
    dense, elements = elements_of(a, "a", paired)
    *batch, m, k = dense.shape
    check_columns(k, paired, f"`a` is {dense.shape}, so K is {k}")
    if isinstance(a, ScaledOperand) and a.mode[-1] < k:
        check_columns(a.mode[-1], paired, f"`a` has a scale for every {a.mode[-1]} columns")
    source, (lines, words) = _stored(dense, elements), metadata_shape(m, k)
    made = ((*batch, m, source.array.shape[1] // 2), _held_as(framework, given)), ((*batch, lines, words), i32)
    reports, slot = (*batch, lines, words // WORDS), len(given)
    values, metadata, reported = (_fresh(i, *x) for i, x in enumerate((*made, (reports, i32)), slot))
    arguments = source, values, metadata, reported if check else None
    launch = _launcher(framework, device, a, kernels.compress, elements, arguments)
    allocators, borrow = [framework.allocator(*x) for x in made], scratch(4 * prod(reports), framework, device)
    current_stream, is_checked = framework.stream_getter(first_array(a)), check and 0 not in reports

    def run(a: Any, addresses: list[int]) -> Compressed:
        like = first_array(a)
        values, metadata = (allocate(like) for allocate in allocators)
        addresses += framework.address(values), framework.address(metadata)
        if not is_checked:
            launch(like, addresses)
        elif isinstance(device, CudaDevice) and is_capturing(device, current_stream()):
            raise ValueError("`check` waits for the GPU, which a CUDA graph cannot capture; pass `check=False`")
        else:
            with borrow(like, current_stream()) as address:
                launch(like, [*addresses, address])
                if address:  # JAX first rehearses a call, on no memory
                    _raise_first(_fetched(device, current_stream(), address, reports), paired)
        return Compressed(_like(a, values, elements, lambda block: ceil_div(block, 2)), metadata, paired=paired)

    return run


def _plan_decompress(a: Compressed) -> Callable[..., Any]:
    framework, device, given = described(arrays_in("a", a), {})
    a.check("a", given["a.metadata"])
    kept, elements = elements_of(a.values, "a.values", a.paired)
    source, metadata = _stored(kept, elements), as_matrix(given["a.metadata"], kept.shape[:-2])
    made = (*kept.shape[:-1], 2 * source.array.shape[1]), _held_as(framework, given)
    launch = _launcher(
        framework, device, a, kernels.decompress, elements, (source, metadata, _fresh(len(given), *made))
    )
    allocate = framework.allocator(*made)

    def run(a: Compressed, addresses: list[int]) -> Any:
        dense = allocate(like := first_array(a))
        launch(like, [*addresses, framework.address(dense)])
        return _like(a.values, dense, elements, lambda block: 2 * block)

    return run


def _launcher(
    framework: Framework, device: Device, a: Any, kernel: Callable[..., None], elements: Elements, arguments: Any
) -> Call:
    if 0 in (shape := arguments[0].array.shape):
        return lambda like, addresses: None
    if max(*shape[:2], prod(shape[2:])) >= 2**29:
        raise ValueError(f"`a` is {a.shape}, and an axis must be below 2^29; split it")
    device.admit(f"`a`, of {prod(a.shape):,} elements,", prod(a.shape) * SIMULATED_SECONDS)
    launches = Launches(Targets(device.arch, device.arch))
    launches.add(kernel, elements, *(x and Passed(run_type(x.array, "rcl"), x) for x in arguments))
    return on_current_stream(launches, Guard([], [], []), framework, device, first_array(a))


def _held(a: Any) -> tuple[dict[str, Any], Hashable]:
    """Its arrays, and all else about it."""
    return (arrays_in("a", a), (a.traits, *a.arrays())) if isinstance(a, ScaledOperand) else ({"a": a}, None)


def _stored(matrix: Array, elements: Elements) -> Argument:
    """As (rows, K, batch), in bytes if its elements are narrower."""
    x = as_matrix(Argument("a", 0, matrix), matrix.shape[:-2])
    return Encoding(Format(elements.dtype, 4), {}).stored(x) if elements.bits == 4 else _bits(x)


def _fresh(slot: int, shape: tuple[int, ...], element: DType) -> Argument:
    return _bits(as_matrix(Argument("a", slot, Array(0, element, shape, row_major(shape))), shape[:-2]))


def _bits(x: Argument) -> Argument:
    return x._replace(array=x.array._replace(dtype={1: u8, 2: u16, 4: i32}[x.array.dtype.itemsize]))


def _held_as(framework: Framework, given: dict[str, Argument]) -> DType:
    """The type of the elements' array, or bytes if that is packed."""
    element = next(iter(given.values())).array.dtype
    return u8 if framework.packs(element) else element


def _like(x: Any, data: Any, elements: Elements, resized: Callable[[int], int]) -> Any:
    """`data`, with the scales of `x` if it has any. Their blocks are `resized` along K."""
    if not isinstance(x, ScaledOperand):
        return data
    *others, block = x.mode
    element = elements.dtype if elements.bits == 4 else x.element
    return replace(x.copy(), quantized=data, mode=(*others, resized(block)), element=element, k_axis=-1)


def _fetched(device: Device, stream: int, address: int, shape: tuple[int, ...]) -> NDArray[np.int32]:
    host = np.empty(shape, np.int32)
    if isinstance(device, Simulator):
        ctypes.memmove(host.ctypes.data, address, host.nbytes)
        return host
    with device.current() as cu:
        checked(cu.cuMemcpyDtoHAsync(host.ctypes.data, address, host.nbytes, stream))
    wait(device, stream)
    return host


def _raise_first(reports: NDArray[np.int32], paired: bool) -> None:
    if not (is_broken := reports != SOUND).any():
        return
    *batch, line, _ = map(int, np.unravel_index(is_broken.argmax(), reports.shape))
    patch = int((reports[*batch, line] // 16).argmin())
    (row, group), width = divmod(int(reports[*batch, line, patch]), 16), 8 if paired else 4
    row, first = line * PATCH[0] + row, patch * PATCH[1] + 4 * group
    where = f"row {row}, columns {first} to {first + width - 1}" + f" of matrix {tuple(batch)}" * bool(batch)
    pattern = "paired 4:8 sparse: more than two pairs" if paired else "2:4 sparse: more than two elements"
    raise ValueError(f"`a` is not {pattern} are non-zero in {where}. Prune it first")

"""Generated libraries that run: built by CMake on a GPU, and elsewhere with their launches sent to the simulator."""

import ctypes
import shutil
import struct
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from filelock import FileLock

from benchmarks.generated import Library, built
from tests.support import warpsmith
from warpsmith import ir
from warpsmith.dtypes import e2m1, i32, tf32
from warpsmith.export import jobs, plans
from warpsmith.operators import tuned
from warpsmith.runtime.cuda import _SLOT_FORMATS, gpu
from warpsmith.sim import memory, simulate

needs_nvcc = pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cmake")), reason="needs nvcc and CMake")
_ELEMENT_CODES = {1: 0, 2: 1, 4: 2, 8: 4}
_SPECIAL_CODES = {tf32: 11, e2m1: 14}


def generate(folder, *options, status=0):
    """In this process, where tracing is remembered from test to test."""
    with patch.object(jobs, "cores", lambda: 1):
        return warpsmith("generate", "-o", folder, *options, status=status)


@cache
def cuda_headers():
    said = subprocess.run(["nvcc", "--dryrun", "-c", "none.cu"], capture_output=True, text=True).stderr
    return said.partition('INCLUDES="')[2].partition('"')[0]


def _shims(folder):
    """Sources that give ctypes a way to what is C++."""
    return [Path(__file__).with_name("runner_shim.cpp")] * (folder / "include" / "ws_gemm_runner.h").exists()


class GpuRig:
    is_gpu = True

    def __init__(self, folder, options):
        with FileLock(f"{folder}.lock"):
            generate(folder, *options)
            added = (f'cmake_language(DEFER CALL target_sources ws_kernels PRIVATE "{x}")' for x in _shims(folder))
            (folder / "shims.cmake").write_text("\n".join(added))
            self.library = built(folder, f"-DCMAKE_PROJECT_INCLUDE={folder / 'shims.cmake'}")

    @staticmethod
    def card():
        return tuned.card(gpu(0))

    @contextmanager
    def holding(self, arena):
        import torch

        copy = torch.from_numpy(arena).cuda()
        yield copy.data_ptr()
        arena[:] = copy.cpu().numpy()


class SimulatedRig:
    """The host's half is compiled as it is. Each kernel runs on the very bytes that it is launched with."""

    is_gpu = False

    def __init__(self, folder, options):
        self.kernels, self.launched, exported = {}, [], plans.exported

        def recording(program, *names):
            self.kernels[exported(program, *names).symbol] = program.kernel
            return exported(program, *names)

        with FileLock(f"{folder}.lock"), patch.object(plans, "exported", recording):
            generate(folder, *options)
            if not (binary := folder / "host.so").exists():
                stubs = "".join(f'extern "C" const char* {name}() {{ return "{name}"; }}\n' for name in self.kernels)
                (folder / "stubs.cpp").write_text(stubs)
                sources = [*folder.glob("src/*.c*"), folder / "stubs.cpp", Path(__file__).with_name("fake_cuda.cpp")]
                flags = "-std=c++17 -shared -fPIC -Wall -Wextra -Werror -Wl,-Bsymbolic".split()  # noqa: SIM905
                flags += cuda_headers(), f"-I{folder / 'include'}", "-x", "c++"
                subprocess.run(["g++", *flags, *sources, *_shims(folder), "-o", binary], check=True)
        symbols = subprocess.run(["nm", "-DC", binary], capture_output=True, text=True, check=True).stdout.splitlines()
        assert not [line for line in symbols if " u ws" in line], "the loader would share these between libraries"
        self.library = Library(folder, binary)
        numbers, pointers = [ctypes.c_int] * 3, ctypes.POINTER(ctypes.c_void_p)
        self.callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p, *numbers, pointers)(
            self._launch
        )
        ctypes.c_void_p.in_dll(self.library.dll, "fake_launch").value = ctypes.cast(
            self.callback, ctypes.c_void_p
        ).value

    @staticmethod
    def card():
        return 'A "fake\\ card, 4 SMs'

    @contextmanager
    def on_device(self, index):
        """See `CARDS` in fake_cuda.cpp."""
        current = ctypes.c_int.in_dll(self.library.dll, "fake_device")
        current.value = index
        try:
            yield
        finally:
            current.value = 0

    @contextmanager
    def holding(self, arena):
        self.fault, start = None, arena.ctypes.data
        with patch.object(memory, "_span", lambda *_: range(start, start + len(arena))):
            yield start
        if self.fault:
            raise self.fault

    def _launch(self, symbol, grid, threads, shared_bytes, attributes, parameters):
        try:
            kernel, bound = self.kernels[symbol.decode()], {}
            assert (threads, shared_bytes) == (kernel.threads, kernel.shared_bytes)
            assert attributes >> 8 == (kernel.cluster << 8 | kernel.fallback_cluster if kernel.fallback_cluster else 0)
            self.launched.append((_read("3I", grid), bool(attributes & 1)))
            with ExitStack() as stack:
                for value, pointer in zip(kernel.parameters, parameters[: len(kernel.parameters)], strict=True):
                    if isinstance(value, ir.TensorMap):
                        stack.enter_context(patch.object(value, "fields", return_value=_fields(value, pointer)))
                    else:
                        stack.enter_context(patch.object(value, "definition", None))
                        (bound[value],) = _read(_SLOT_FORMATS[value.dtype][0], pointer)
                bound.setdefault(kernel.resident_blocks, 4)
                simulate(replace(kernel, grid=tuple(ir.Constant(i32, n) for n in _read("3I", grid))), bound, False)
        except Exception as error:  # it cannot pass through C
            self.fault = error
            return 1
        return 0


def _read(form, pointer):
    return struct.unpack(form, ctypes.string_at(pointer, struct.calcsize(form)))


def _fields(tensor_map, pointer):
    words, element = _read("5Q13I9h", pointer), tensor_map.element
    kind, rank, swizzle = words[5:8]
    assert kind == _SPECIAL_CODES.get(element, _ELEMENT_CODES[element.itemsize])
    strides = element.itemsize, *words[1:rank]
    walk = ir.Walk(*(words[first:][: rank - 2] for first in (18, 21, 24))) if words[24] else None
    box = words[13:][: 2 if walk else rank]
    return ir.TensorMapFields(words[0], element, words[8:][:rank], strides, box, swizzle, walk)


class Arena:
    """One block of memory for all of a call's arrays, so that a stray write shows."""

    def __init__(self, size=1 << 23):
        whole = np.full(size + 256, 0xFF, np.uint8)
        self.bytes, self.used = whole[-whole.ctypes.data % 256 :][:size], 256

    def place(self, values, strides=None, shift=0):
        """A copy with these strides, by default its own, which starts `shift` elements past an aligned address."""
        size = values.itemsize
        steps = values.strides if strides is None else [stride * size for stride in strides]
        view = np.ndarray(values.shape, values.dtype, self.bytes, self.used + shift * size, steps)
        view[...] = values
        self.used += (
            sum((n - 1) * step for n, step in zip(view.shape, steps, strict=True)) + shift * size + 767
        ) & -256
        return view


def run(rig, name, arena, arrays, written=("out",), workspace=lambda address, size: (address, size), **numbers):
    """The status, and the operator that was chosen. Nothing but the `written` arrays and the workspace may change."""
    function, before, start = rig.library[name], arena.bytes.copy(), arena.bytes.ctypes.data
    with rig.holding(arena.bytes) as base:
        placed = {
            label: (x.ctypes.data - start + base, [step // x.itemsize for step in x.strides])
            for label, x in arrays.items()
        }
        arguments = function.arguments(placed, **numbers)
        size = function.workspace_size(arguments)
        assert arena.used + size < len(arena.bytes)
        status, operator = (
            function.launch(arguments, *workspace(base + arena.used, size), None),
            function.operator(arguments),
        )
    before[arena.used :][:size] = arena.bytes[arena.used :][:size]
    for x in (arrays[label] for label in written if not status):
        np.ndarray(x.shape, x.dtype, before, x.ctypes.data - start, x.strides)[...] = x
    assert np.array_equal(before, arena.bytes)
    return status, operator and operator.decode()

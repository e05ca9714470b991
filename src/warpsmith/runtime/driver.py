"""The CUDA driver, started on first use, and its GPUs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ..arch import OLDEST_CC, Arch
from ..errors import DriverError


@cache
def api() -> Any:
    """`cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver

        (status,) = driver.cuInit(0)
    except Exception as error:  # each version of the bindings reports a missing library in its own way
        raise DriverError(
            "the NVIDIA driver (libcuda) cannot be loaded. Install it (in a container, pass the GPU through), or use "
            "host arrays, which run in the simulator"
        ) from error
    if status:
        raise DriverError(
            f"the NVIDIA driver cannot start ({status.name}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, and do not "
            "fork after using CUDA; or use host arrays, which run in the simulator"
        )
    return driver


def checked(result: tuple[Any, ...]) -> Any:
    """The value that a driver call returned beside its status."""
    if result[0]:
        raise DriverError(f"{result[0].name}: {api().cuGetErrorString(result[0])[1].decode()}")
    return result[1] if len(result) > 1 else None


def version() -> tuple[int, int]:
    number = checked(api().cuDriverGetVersion())
    return number // 1000, number % 1000 // 10


def current_index() -> int:
    """Of this thread's GPU. As in the CUDA runtime, it is 0 until one is chosen."""
    status, handle = api().cuCtxGetDevice()
    return 0 if status else int(handle)


class Gpu:
    """One card, through its primary context, which is the one that the frameworks use."""

    def __init__(self, index: int) -> None:
        cu = api()
        self.index = index
        self.handle = checked(cu.cuDeviceGet(index))
        self.context = checked(cu.cuDevicePrimaryCtxRetain(self.handle))
        self.name: str = checked(cu.cuDeviceGetName(128, self.handle)).split(b"\0")[0].decode()
        self.sms = self.attribute("MULTIPROCESSOR_COUNT")
        self.cc = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR") + self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.bandwidth = self.attribute("MEMORY_CLOCK_RATE") * self.attribute("GLOBAL_MEMORY_BUS_WIDTH") / 4e6 or 100.0
        """In bytes to the nanosecond. A card that shares the host's memory may not say."""

    def attribute(self, name: str) -> int:
        cu = api()
        which = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(checked(cu.cuDeviceGetAttribute(which, self.handle)))

    @property
    def arch(self) -> Arch:
        if self.cc < OLDEST_CC:
            raise ValueError(
                f"GPU {self.index} ({self.name}) is sm_{self.cc}, and warpsmith's kernels need sm_{OLDEST_CC} (Turing) "
                "or later. Host arrays run the same kernels in the simulator"
            )
        return Arch(self.cc)

    @contextmanager
    def current(self) -> Iterator[Any]:
        """The driver, with this card current. The caller's choice of device is put back afterwards."""
        cu = api()
        checked(cu.cuCtxPushCurrent(self.context))
        try:
            yield cu
        finally:
            cu.cuCtxPopCurrent()

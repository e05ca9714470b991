"""Memory that one call needs between its kernels. No two calls share any, so streams and graphs are safe."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from ..dtypes import u8
from .driver import checked
from .frameworks import Device, Framework
from .simulator import Simulator


class Lent(int):
    """The address of memory that the caller has set aside, and vouches for."""


def scratch(size: int, framework: Framework, device: Device) -> Callable[[Any, int], AbstractContextManager[int]]:
    """`with scratch(...)(like, stream) as address:` lends `size` bytes to the work that the block queues on `stream`.

    `like` is any array of the call, or else it is `Lent`.
    """
    allocate = framework.allocator((size,), u8)

    @contextmanager
    def borrow(like: Any, stream: int) -> Iterator[int]:
        if type(like) is Lent:
            yield like
        elif isinstance(device, Simulator):
            memory = np.full(size, 0xFF, np.uint8)
            yield memory.ctypes.data
        elif framework.shares_stream and stream == framework.stream_getter(like)():
            memory = allocate(like)
            yield framework.address(memory)
        else:  # a framework's allocator orders reuse only on its own current stream
            with device.current() as cu:
                address = checked(cu.cuMemAllocAsync(size, stream))
                try:
                    yield int(address)
                finally:
                    cu.cuMemFreeAsync(address, stream)

    return borrow

"""What the peers share. They are timed for comparison, and never do a caller's work."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any


def peer_name(library: str, caveats: Mapping[str, object]) -> str:
    """With each of the caveats that holds."""
    return ", ".join([library, *(words for words, holds in caveats.items() if holds)])


@contextmanager
def torch_settings(torch: Any, precision: str | None) -> Iterator[None]:
    """cuDNN searches for its fastest kernel, and both libraries round to tf32 only if that is the `precision`."""
    cublas, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    before = cublas.allow_tf32, cudnn.allow_tf32, cudnn.benchmark
    cublas.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = precision == "tf32", precision == "tf32", True
    try:
        yield
    finally:
        cublas.allow_tf32, cudnn.allow_tf32, cudnn.benchmark = before

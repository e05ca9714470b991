"""Sparse matrices, for `matmul`'s `a`."""

from typing import Any

from .functions import compress as _compress
from .integrations import public
from .operators.sparse import blocked_ell_operators as _  # noqa: F401 (it registers them)
from .operators.sparse.blocked_ell import BlockedEll
from .operators.sparse.two_four import Compressed

__all__ = ["BlockedEll", "Compressed", "blocked_ell", "compress", "decompress"]

compress, decompress = public(_compress.compress), public(_compress.decompress)


@public
def blocked_ell(values: Any, columns: Any, k: int) -> BlockedEll:
    """An (M, `k`) matrix of which each row of blocks has only the blocks that it lists.

    values: (M, entries x block width), with each row's blocks side by side.
    columns: (rows of blocks, entries), int32 or int64. An entry is a block's column, counted in blocks, or -1 for
        none. The two shapes give the block's.
    """
    return BlockedEll(values, columns, k)


blocked_ell.__module__ = compress.__module__ = decompress.__module__ = __name__  # where pickle looks for them

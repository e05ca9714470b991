"""The usual ways to pass an array to a small kernel. Each promises the trace no more than its name says."""

from ..lang import TensorType
from ..runtime.overlap import Argument
from .encodings import run_type
from .matrices import matrix_type
from .plans import Passed


def strided(x: Argument, letters: str = "ij") -> Passed:
    """The first few `letters` name its axes."""
    return Passed(TensorType(x.array.dtype, letters[: len(x.array.shape)]), x)


def strided_matrix(matrix: Argument, letters: str = "rcl") -> Passed:
    """The same for (rows, columns, batch), where the batch may have several modes."""
    return Passed(matrix_type(matrix.array, letters), matrix)


def contiguous(vector: Argument) -> Passed:
    return Passed(TensorType(vector.array.dtype, "i", "i"), vector)


def in_runs(matrix: Argument) -> Passed:
    return Passed(run_type(matrix.array, "rcl"), matrix)

"""How a kernel that loads by TMA sees a problem: which way round, and with which modes contiguous."""

from dataclasses import replace

from ..dtypes import tf32
from ..lang import TensorType, tma
from ..runtime.program import Array
from .forms import Form
from .matrices import matrix_type, natural_mode, tma_modes
from .problem import GemmProblem
from .symbols import typical


def arranged(problem: GemmProblem, form: Form, swapped: bool) -> tuple[GemmProblem, tuple[int, int]]:
    """The problem as the kernel will see it, and the contiguous modes of its A and B."""
    modes = [int(k_major) for k_major in are_k_major(form)]
    for i, (layout, operand) in enumerate(((form.a, problem.a), (form.b, problem.b))):
        is_free = layout == "any" and form.groups not in ("mn"[i], "k") and not problem.is_permuted
        if is_free and operand.array.dtype.width == 16:
            modes[i] = natural_mode(operand.array)
    tall = _tall(problem, modes[0])
    if not is_transposed(form, swapped):
        return tall, (modes[0], modes[1])
    return _tall(tall.remembered("transposed", tall.transposed), modes[1]), (modes[1], modes[0])


def by_tma(mode: int, rounds: bool, matrix: Array, letters: str) -> TensorType | None:
    if mode not in tma_modes(matrix):
        return None
    aligned = matrix_type(matrix, letters, letters[mode], alignment=tma.ALIGNMENT)
    return replace(aligned, dtype=tf32) if rounds else aligned


def are_k_major(form: Form) -> tuple[bool, bool]:
    """Of A and of B. A repack makes it so, unless the MMA can read either order.

    Groups start anywhere, which TMA can do only along a strided mode.
    """
    if form.groups == "k":
        return False, False
    return form.a != "column" or form.groups == "m", form.b != "row" or form.groups == "n"


def is_transposed(form: Form, swapped: bool) -> bool:
    """TMA stores rows, so a column-major output turns every choice round. Groups matter more than that."""
    return swapped != (form.out == "column" and form.groups not in ("m", "n"))


def _tall(problem: GemmProblem, mode: int) -> GemmProblem:
    """With batches that share B as one product, unless TMA could then no longer read A along that `mode`."""
    tall = problem.remembered("stacked", problem.stacked) if typical(problem.size[3]) > 1 else None
    return tall if tall and (mode in tma_modes(tall.a.array) or not tma_modes(problem.a.array)) else problem

"""The launches of attention, after a copy of each operand that is not aligned."""

from dataclasses import replace

from ..arch import SM90A, Arch
from ..dtypes import f32, i32
from ..kernels.attention_config import AttentionConfig, WgmmaAttentionConfig
from ..kernels.merge_splits import merge_splits
from ..kernels.mma_attention import mma_attention
from ..kernels.repack import repack
from ..kernels.wgmma_attention import wgmma_attention
from ..lang import ScalarType, TensorType, ceil_div
from ..lang.tma import ALIGNMENT
from ..parts.attention import Dropout, Scoring, Sequences
from ..runtime.overlap import Argument
from .attention_problem import AttentionProblem
from .matrices import alignment, matrix_type, transposed
from .passing import strided, strided_matrix
from .plans import Launches, Passed, Targets
from .symbols import divisor, maximum


def forward(problem: AttentionProblem, config: AttentionConfig, splits: int | None, card: Arch) -> Launches:
    """Among so many `splits` of the keys, which a second kernel merges; or with None, in one kernel."""
    kernel = wgmma_attention if isinstance(config, WgmmaAttentionConfig) else mma_attention
    launches = Launches(Targets(SM90A if kernel is wgmma_attention else Arch(80), card))
    operands = [readable(launches, x) for x in (problem.q, problem.k, problem.v)]
    arguments = config, *operands, sequences_of(problem), scoring_of(problem, by_key=False)

    results = written(with_one_split(problem.out)), problem.lse and per_row(with_one_split(problem.lse))
    if splits is None:
        launches.add(kernel, *arguments, *results)
        return launches
    length, size, heads, batch = problem.out.array.shape
    parts = launches.scratch("parts", f32, (length, ceil_div(size, 4) * 4, heads, batch, splits), (1, 4, 0, 2, 3))
    partial = written(parts), per_row(launches.scratch("part_lse", f32, (length, heads, batch, splits), (3, 0, 1, 2)))
    launches.add(kernel, *arguments, *partial)
    launches.add(merge_splits, *partial, *results)
    return launches


def sequences_of(problem: AttentionProblem) -> Sequences:
    span = (Passed(ScalarType(i32), problem.numbers + i) for i in (2, 3, 4))
    return replace(Sequences(*span), **{name: strided(x) for name, x in problem.tables.items()})


def scoring_of(problem: AttentionProblem, by_key: bool) -> Scoring:
    bias, (scale, rate) = problem.bias, (Passed(ScalarType(f32), problem.numbers + i) for i in (0, 1))
    bias = bias._replace(array=transposed(bias.array)) if bias and by_key else bias
    return Scoring(
        scale,
        problem.scales_first,
        bias and Passed(TensorType(bias.array.dtype, "ijhb", "j" * (bias.array.strides[1] == 1)), bias),
        problem.seed and Dropout(rate, strided(problem.seed)),
        **{name: strided(x) for name, x in problem.scales.items()},
        by_key=by_key,
    )


def readable(launches: Launches, x: Argument, in_whole_runs: bool = False) -> Passed:
    """A copy has zeros up to the next 16 bytes. Where there are no keys, one of zeros stands in for them."""
    array, aligned = x.array, TensorType(x.array.dtype, "idhb", "d", alignment=ALIGNMENT)
    if alignment(array, 1) == ALIGNMENT and 0 not in array.shape and not (in_whole_runs and array.shape[1] % 8):
        return Passed(aligned, x)
    length, size, heads, batch = (maximum(n, 1) for n in array.shape)
    run = ALIGNMENT // array.dtype.itemsize
    packed = launches.scratch(x.label, array.dtype, (length, ceil_div(size, run) * run, heads, batch), (1, 0, 2, 3))
    source = array._replace(shape=(array.shape[0] * (0 not in array.shape), size, heads, batch))
    copy = Passed(matrix_type(packed.array, "rcl", "c"), packed)
    launches.add(repack, strided_matrix(x._replace(array=source)), copy)
    shape = packed.array.shape if in_whole_runs else (length, size, heads, batch)
    return Passed(aligned, packed._replace(array=packed.array._replace(shape=shape)))


def with_one_split(x: Argument) -> Argument:
    return x._replace(array=x.array._replace(shape=(*x.array.shape, 1), strides=(*x.array.strides, 0)))


def written(x: Argument) -> Passed:
    element, size = x.array.dtype, x.array.dtype.itemsize
    vector = divisor(max(alignment(x.array, 1) // size, 1), x.array.shape[1])
    vector = vector if vector * size == ALIGNMENT else 1
    return Passed(TensorType(element, "idhbs", "d" * (vector > 1), alignment=vector * size, vector=vector), x)


def per_row(x: Argument) -> Passed:
    return strided(x, "ihbs")

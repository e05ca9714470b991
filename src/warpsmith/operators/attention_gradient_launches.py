"""The launches of attention's gradients."""

from collections.abc import Sequence

from ..arch import SM90A
from ..dtypes import f32
from ..kernels.attention_backward import attention_backward
from ..kernels.attention_statistics import attention_statistics
from ..lang import TensorType
from ..lang.tma import ALIGNMENT
from ..runtime.overlap import Argument
from . import attention_menu
from .attention_launches import per_row, readable, scoring_of, sequences_of, with_one_split, written
from .attention_problem import AttentionProblem
from .plans import Launches, Passed, Targets


def backward(
    problem: AttentionProblem, d_out: Argument, d_lse: Argument | None, results: Sequence[Argument]
) -> Launches:
    """On Hopper, for a problem that has been solved, and has no empty array. The `results` are for q, k and v."""
    assert problem.lse
    launches, (length, _, heads, batch) = Launches(Targets(SM90A, SM90A)), problem.q.array.shape
    q, k, v = (readable(launches, x) for x in (problem.q, problem.k, problem.v))
    out, gradient = (readable(launches, x, in_whole_runs=True) for x in (problem.out, d_out))
    by_row = launches.scratch("statistics", f32, (length, 4, heads, batch), (1, 0, 2, 3))
    statistics = Passed(TensorType(f32, "idhb", "d", alignment=ALIGNMENT), by_row)
    launches.add(attention_statistics, out, gradient, per_row(problem.lse), d_lse and per_row(d_lse), statistics)

    by_query, by_key = attention_menu.backward_configs(problem)
    sequences, (d_q, d_k, d_v) = sequences_of(problem), (written(with_one_split(x)) for x in results)
    straight, turned = (sequences, scoring_of(problem, False)), (sequences.transposed(), scoring_of(problem, True))
    launches.add(attention_backward, by_query, q, gradient, k, v, statistics, *straight, d_q, None)
    for wanted in [(d_k, d_v)] if sum(by_key.sizes) <= attention_menu.MOST_SUMS else [(d_k, None), (None, d_v)]:
        launches.add(attention_backward, by_key, k, v, q, gradient, statistics, *turned, *wanted)
    return launches
